"""kubectl for a cluster whose kubelet is a test: cluster_kubectl.py REAL_KUBECTL ARGUMENTS...

The three verbs that an API server hands on to a kubelet go to podman. All else goes to the real kubectl.
"""

import asyncio
import os
import subprocess
import sys


async def forward(local, address, port):
    """Like the real one, it ends when the Pod refuses a connection."""

    async def pump(reader, writer):
        try:
            while data := await reader.read(65536):
                writer.write(data)
        finally:
            writer.close()

    async def serve(reader, writer):
        try:
            far_reader, far_writer = await asyncio.open_connection(address, port)
            await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))
        except OSError:
            print("error: lost connection to pod", file=sys.stderr, flush=True)
            os._exit(1)

    await (await asyncio.start_server(serve, "127.0.0.1", local)).serve_forever()


real, *arguments = sys.argv[1:]
ours = arguments[: arguments.index("--")] if "--" in arguments else arguments
verb, *words = [word for word in ours if not word.startswith("-")]
if verb == "exec":
    os.execvp("podman", ["podman", "exec", "--interactive", words[0], *arguments[len(ours) + 1 :]])
elif verb == "logs":
    since = [word.replace("--since-time", "--since") for word in ours if word.startswith("--since-time")]
    os.dup2(1, 2)  # a Pod's log holds both streams
    if subprocess.run(["podman", "container", "exists", words[0]]).returncode:
        sys.exit(1)
    os.execvp("podman", ["podman", "logs", "--follow", *since, words[0]])
elif verb == "port-forward":
    local, port = words[1].split(":")
    published = subprocess.check_output(["podman", "port", words[0].removeprefix("pod/"), port], text=True)
    asyncio.run(forward(int(local), published.partition(":")[0], int(port)))
else:
    os.execv(real, [real, *arguments])
