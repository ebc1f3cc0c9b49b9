# What the scripts of the services share. Each defines up and down, and is called as: SCRIPT up|down STATE_DIR
set -euo pipefail
usage() { echo "usage: $0 up|down STATE_DIR" >&2; exit 2; }
[ $# = 2 ] || usage
dir=$(realpath -m "$2")

need() {
  [ "$(dpkg -s "$@" 2>/dev/null | grep -c 'ok installed')" = $# ] ||
    { apt-get update -qq; apt-get install -y -qq --no-install-recommends "$@"; }
}
start() { setsid "${@:2}" </dev/null >"$dir/$1.log" 2>&1 & echo $! >"$dir/$1.pid"; }
await() {
  for _ in {1..300}; do "$@" &>/dev/null && return; sleep 0.2; done
  echo "timed out: $* (logs in $dir)" >&2; return 1
}
gone() { ! grep -qaF "$dir" "/proc/$1/cmdline" 2>/dev/null; }
stop() {
  [ -f "$dir/$1.pid" ] || return 0
  local pid; pid=$(<"$dir/$1.pid")
  gone "$pid" || { kill "$pid"; await gone "$pid"; }
  rm -f "$dir/$1.pid"
}
