# The example app, which has no router, with a screen of changing content, a Maestro flow and a check.
# tests/e2e/corpus/case.rs describes the format. The expected verdicts are model-labelled.
app: examples/app
checks: [node check-orders.js]
base:
  files:
    .maestro/notes.yaml: |
      appId: dev.execbro.cornershop
      ---
      - tapOn: Notes
      - tapOn: {id: note-input}
      - inputText: Milk
      - extendedWaitUntil: {visible: Add note, timeout: 2000}
      - tapOn: Add note
      - extendedWaitUntil: {visible: 1 saved, timeout: 2000}
    check-orders.js: |
      const invalidOrders = require("./public/orders.json").filter((order) => !(order.cents > 0));
      for (const order of invalidOrders) console.error(`error: ${order.item} has no price`);
      process.exit(invalidOrders.length > 0 ? 1 : 0);
    src/StatusScreen.tsx: |
      import { useEffect, useRef, useState } from "react";
      import { ActivityIndicator, Animated, Text, TextInput, View } from "react-native";
      import { shared } from "./theme";

      const tips = ["Bring a bag", "Bread is fresh at noon", "Ask for oat milk"];
      const pick = (count: number) => Math.floor(Math.random() * count);

      export function StatusScreen() {
        const [now, setNow] = useState(new Date());
        const [tip] = useState(() => tips[pick(tips.length)]);
        const [queueLength] = useState(() => 2 + pick(6));
        const offset = useRef(new Animated.Value(0)).current;
        useEffect(() => {
          const timer = setInterval(() => setNow(new Date()), 1000);
          const animation = Animated.loop(Animated.timing(offset, { toValue: 300, duration: 7000, useNativeDriver: false }));
          animation.start();
          return () => (clearInterval(timer), animation.stop());
        }, [offset]);
        return (
          <View style={shared.screen}>
            <Text>{now.toLocaleTimeString()}</Text>
            <Text>Open since {now.toLocaleTimeString([], { hour: "numeric", minute: "2-digit" })}, {now.toDateString()}</Text>
            <Text>{tip}</Text>
            <Text>{queueLength} people waiting</Text>
            <Animated.View style={{ width: 30, height: 30, backgroundColor: "teal", transform: [{ translateX: offset }] }} />
            <ActivityIndicator />
            <TextInput autoFocus placeholder="Search" />
            <Text>Deliveries run daily</Text>
          </View>
        );
      }
  replace:
    - [src/App.tsx, 'import { colors,', "import { StatusScreen } from \"./StatusScreen\";\nimport { colors,"]
    - [src/App.tsx, '  { name: "About"', "  { name: \"Status\", Screen: StatusScreen },\n  { name: \"About\""]
    - [src/NotesScreen.tsx, '{notes.map(', "<Text>{notes.length} saved</Text>\n      {notes.map("]

# A Maestro flow and the check fail.
brokenBase:
  files:
    .maestro/about.yaml: |
      appId: dev.execbro.cornershop
      ---
      - tapOn: About
      - extendedWaitUntil: {visible: Opening hours, timeout: 2000}
  replace:
    - [public/orders.json, '"cents": 900', '"cents": 0']

good:
  - name: order-count
    change:
      replace:
        - [src/OrdersScreen.tsx, '<FlatList', "<Text>{orders.length} orders</Text>\n      <FlatList"]
    flow: [{extendedWaitUntil: {visible: 5 orders, timeout: 2000}}]
    verdict: Verified

  - name: accent-color
    change:
      replace:
        - [src/theme.ts, '#0b6e4f', '#0b6e6f']
    flow: [{expect: Tulips}]
    verdict: Verified

  - name: list-spacing
    change:
      replace:
        - [src/theme.ts, 'list: { gap: 8 }', 'list: { gap: 10 }']
    flow: [{expect: Tulips}]
    verdict: Verified

  - name: extracted-component
    change:
      replace:
        - [src/OrdersScreen.tsx, '<Text style={shared.text}>{order.item}</Text>', '<ItemName order={order} />']
        - - src/OrdersScreen.tsx
          - 'export function'
          - "const ItemName = ({ order }: { order: Order }) => <View><Text style={shared.text}>{order.item}</Text></View>;\n\nexport function"
    flow: [{expect: Tulips}]
    verdict: NoVisibleChange

  - name: refactoring-of-changing-screen
    change:
      replace:
        - [src/StatusScreen.tsx, 'Math.floor(Math.random() * count)', 'Math.trunc(count * Math.random())']
    flow: [{tap: Status}, {expect: Deliveries}]
    verdict: NoVisibleChange

  - name: word-on-changing-screen
    change:
      replace:
        - [src/StatusScreen.tsx, people waiting, customers waiting]
    flow: [{tap: Status}, {expect: Deliveries}]
    verdict: Verified

  - name: color-of-moving-box
    change:
      replace:
        - [src/StatusScreen.tsx, '"teal"', '"orange"']
    flow: [{tap: Status}, {expect: Deliveries}]
    verdict: Verified

  - name: renamed-button-and-flow
    change:
      replace:
        - [src/NotesScreen.tsx, Add note, Save note]
        - [.maestro/notes.yaml, Add note, Save note]
    verdict: Verified

  - name: feature-on-broken-base
    onBrokenBase: true
    change:
      replace:
        - [src/App.tsx, Corner Shop, Corner Market]
    flow: [{expect: Tulips}]
    verdict: Verified

  - name: fix-of-failing-flow
    onBrokenBase: true
    change:
      replace:
        - [src/AboutScreen.tsx, '    </View>', "      <Text>Opening hours</Text>\n    </View>"]
    verdict: Verified

faulty:
  - name: renamed-button
    change:
      replace:
        - [src/NotesScreen.tsx, Add note, Save note]
    verdict: Regression in flow notes.yaml

  - name: deleted-failing-flow
    change:
      delete: [.maestro/notes.yaml]
      replace:
        - [src/NotesScreen.tsx, 'if (draft.trim())', 'if (!draft.trim())']
    verdict: Regression in flow notes.yaml

  - name: rejection-after-tap
    change:
      replace:
        - [src/NotesScreen.tsx, 'setDraft("");', 'setDraft(""); fetch("/orders.json").then((response) => response.json()).then((body) => body.notes.length);']
    verdict: Regression in flow notes.yaml

  - name: flow-on-other-screen
    change:
      replace:
        - [src/AboutScreen.tsx, A small app, A tiny app]
    flow: [{expect: Tulips}]
    verdict: NoVisibleChange

  - name: unreachable-feature
    change:
      replace:
        - [src/StatusScreen.tsx, '<ActivityIndicator />', "{queueLength < 0 && (\n        <Text>No queue</Text>\n      )}\n      <ActivityIndicator />"]
    flow: [{tap: Status}, {expect: Deliveries}]
    verdict: NoVisibleChange
    unexecutedLines: ["src/StatusScreen.tsx:27"]

  - name: launch-alone
    change:
      replace:
        - [src/AboutScreen.tsx, A small app, A tiny app]
    verdict: Launched

  - name: crash-after-loading
    change:
      replace:
        - [src/orders.ts, '(cents / 100).toFixed(2)', '(cents / 100).toCurrency(2)']
    verdict: Regression in launch

  - name: hidden-check-failure
    onBrokenBase: true
    change:
      replace:
        - [public/orders.json, '"cents": 520', '"price": 520']
    verdict: ChecksFailed
