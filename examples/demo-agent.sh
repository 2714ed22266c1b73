#!/bin/sh
# A stand-in for a coding agent, so that `execbro demo` needs no account. Like any `command` agent,
# it runs in the Task's worktree with `execbro` on its PATH.
set -eu

screen=src/OrdersScreen.tsx
# After a crash an agent runs again in the same worktree, so the edit may be there already.
if ! grep -q 'testID="total"' "$screen"; then
  echo "Adding the total to $screen"
  git apply <<'PATCH'
--- a/src/OrdersScreen.tsx
+++ b/src/OrdersScreen.tsx
@@ -17,3 +17,6 @@
   return (
     <View style={shared.screen}>
+      <Text testID="total" style={[shared.text, { fontSize: 22, fontWeight: "700" }]}>
+        Total: {price(orders.reduce((sum, order) => sum + order.cents, 0))}
+      </Text>
       <FlatList
PATCH
fi

echo "Asking for a device, to see it running"
execbro provision
echo "Submitting a flow, which runs on this worktree and on the base commit"
execbro tool submit_flow '{"name": "total", "steps": [{"tap": "Orders"}, {"expect": "Total"}]}'
echo "The orders screen now shows the total above the list."
