# shellcheck shell=sh
# Stands in for the device or build tool that it is named after, by passing the call to the test.

call() {
  folder=$(mktemp -d "$LAB/tmp/call.XXXXXX")
  printf '%s\0' "$$" "$PWD" "$(basename "$0")" "$@" >"$folder/words"
  case "$*" in *" tee "* | *" tar -xf -" | *" --stdin") cat >"$folder/stdin" ;; esac
  code=$(curl --silent --noproxy '*' --data "$folder" "$HARDWARE")
  cat "$folder/stdout"
  cat "$folder/stderr" >&2
  rm -r "$folder"
  return "${code:-1}"
}

case "$*" in *recordVideo*)
  # Only SIGINT makes it finish the file.
  trap 'call "$@" --interrupted; exit' INT
  call "$@" || exit
  while :; do sleep 0.05; done
  ;;
esac
call "$@"
