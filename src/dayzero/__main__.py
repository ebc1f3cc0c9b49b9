from dayzero.cli import main

main()
