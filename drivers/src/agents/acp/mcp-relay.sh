#!/bin/sh
# The MCP server that an agent starts. It connects its standard streams to `execbro mcp`, outside the sandbox.
set -e
cd "${0%/*}"
mkfifo $$.requests $$.responses
echo $$ >connections
cat -u $$.responses &
exec cat -u >$$.requests
