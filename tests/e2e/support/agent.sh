# shellcheck shell=sh
# What the tests' `command` agents start with.

# Tells the test that the agent has got here.
reach() { echo $$ >"$LAB/marks/$1.new" && mv "$LAB/marks/$1.new" "$LAB/marks/$1"; }

# Waits until the test, or another agent, has set this mark.
await() { until [ -e "$LAB/marks/$1" ]; do sleep 0.05; done; }

# Every run is logged, as is finding an earlier run of the same Task still alive.
runs="$LAB/marks/runs-$EXECBRO_TASK"
if [ -s "$runs" ] && ps -o stat= -p "$(tail -n 1 "$runs")" | grep -qv Z; then
  echo "$EXECBRO_TASK" >>"$LAB/marks/two-agents"
fi
echo $$ >>"$runs"
echo "$EXECBRO_TASK" >>"$LAB/marks/order"
set -e
