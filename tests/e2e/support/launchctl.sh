# shellcheck shell=sh
# Stands in for launchctl as users have reported it. On macOS 15 `bootout --wait` is a usage error. `bootout` returns
# while the job is still loaded, and on macOS 26 `bootstrap` fails for a while after that. Each delay is three calls.

jobs="$LAB/marks/launchd"
mkdir -p "$jobs"

fail() {
  echo "$2" >&2
  exit "$1"
}

if [ "$1" = bootstrap ]; then label=$(basename "$3" .plist); else label=${2##*/}; fi
job="$jobs/$label"
if [ -s "$job.delay" ]; then
  remaining_calls=$(($(cat "$job.delay") - 1))
  echo "$remaining_calls" >"$job.delay"
  [ "$remaining_calls" -gt 3 ] || rm -f "$job.plist"
  [ "$remaining_calls" -gt 0 ] || rm "$job.delay"
fi

case "$1 $# $2" in
"bootout 2 gui/$(id -u)/"*)
  [ -e "$job.plist" ] || fail 3 "Boot-out failed: 3: No such process"
  echo 7 >"$job.delay"
  ;;
"bootstrap 3 gui/$(id -u)")
  if [ -e "$job.plist" ] || [ -e "$job.delay" ]; then fail 5 "Bootstrap failed: 5: Input/output error"; fi
  cp "$3" "$job.plist"
  ;;
"print 2 gui/$(id -u)/"*)
  [ -e "$job.plist" ] || fail 113 "Could not find service \"$label\" in domain for user gui: $(id -u)"
  printf '%s = {\n\tstate = running\n}\n' "$2"
  ;;
*) fail 64 "Usage: launchctl $1 <domain-target> [service-path1, service-path2, ...] | <service-target>" ;;
esac
