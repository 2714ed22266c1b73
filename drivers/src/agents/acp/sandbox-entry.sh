#!/bin/sh
# The first program in an agent's sandbox.
# Usage: sandbox-entry.sh WORKTREE 'HOST:PORT ...' COMMAND...
cd "$1" || exit
forwarded_addresses=$2
shift 2

unset SRT_DEBUG
# srt also lists the private networks, to which the sandbox has no route but the proxy.
export NO_PROXY=localhost,127.0.0.1,::1 no_proxy=localhost,127.0.0.1,::1
# srt replaces this variable.
export GIT_CONFIG_PARAMETERS="$GIT_CONFIG_PARAMETERS${EXECBRO_GIT_CONFIG:+ $EXECBRO_GIT_CONFIG}"

# On Linux the sandbox has its own loopback interface, to which each allowed port of the host's is forwarded.
proxy=${HTTP_PROXY#http://}
for address in $forwarded_addresses; do
  socat "TCP4-LISTEN:${address##*:},bind=127.0.0.1,fork,reuseaddr" \
    "PROXY:localhost:$address,proxyport=${proxy##*:},proxyauth=${proxy%@*}" </dev/null >/dev/null 2>&1 &
  socat -u /dev/null "TCP4:127.0.0.1:${address##*:},retry=500,interval=0.02" </dev/null
done
exec "$@"
