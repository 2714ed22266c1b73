#!/bin/sh
# The npm package's commands. A shell script, so that they do not wait for Node.js to start.
# npm installs only this platform's optional dependency, either inside the package or beside it.
script=$(readlink -f -- "$0")
package=${script%/bin/*}
for program in "$package"/node_modules/execbro-cli-*/bin/"${script##*/}" "${package%/*}"/execbro-cli-*/bin/"${script##*/}"; do
  if [ -x "$program" ]; then exec "$program" "$@"; fi
done
echo "error: execbro-cli has no binary for $(uname -sm). It needs macOS or Linux with glibc, and an install without --omit=optional." >&2
exit 1
