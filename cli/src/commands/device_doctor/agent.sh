#!/bin/sh
# The `command` agent of `execbro doctor --device`. It runs in a worktree of the example app, and uses the tools that a
# coding agent would.
set -eu

run() {
  echo "\$ $*"
  "$@"
}

# The flow expects the new title, so it passes only on this worktree's code.
screen=src/NotesScreen.tsx
edited=$(sed 's/title="Add note"/title="Save note"/' "$screen")
printf '%s\n' "$edited" >"$screen"

run execbro provision
run execbro tool tap '{"testID": "tab-Notes"}'
run execbro tool tap '{"testID": "note-input"}'
# Digits, which no keyboard capitalizes or corrects.
run execbro tool input_text '{"text": "471108", "native": true}'
attempt=1
while :; do
  screen_state=$(run execbro tool get_screen_state)
  printf '%s\n' "$screen_state"
  case "$screen_state" in *471108*) break ;; esac
  if [ "$attempt" -ge 10 ]; then
    echo "The text that the device's keyboard typed did not reach the field." >&2
    exit 1
  fi
  attempt=$((attempt + 1))
  sleep 1
done

# The field is overwritten after the tap, so the first text can only be on the screen as a saved note.
run execbro tool submit_flow '{"name": "save-note", "steps": [{"tap": "tab-Notes"}, {"expect": "Save note"},
  {"type": "Leave at the door", "into": "note-input"}, {"tap": "add-note"},
  {"type": "Second draft", "into": "note-input"}, {"expect": "Leave at the door"}]}'
echo "The app took taps and typing."
