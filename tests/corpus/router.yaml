# The Expo Router app, as a single page with links, a shared module and a dynamic route.
# tests/e2e/corpus/case.rs describes the format. The expected verdicts are model-labelled.
app: tests/router-app
base:
  delete: [answers.ts]
  files:
    app.json: |
      {"expo": {"name": "routed", "slug": "routed", "scheme": "routed", "plugins": [["expo-router", {"asyncRoutes": false}]]}}
    user.ts: |
      export const user = { name: "Ann", settings: { theme: "Dark" } };
    app/index.tsx: |
      import { Link } from "expo-router";
      import { Text, View } from "react-native";
      import { user } from "../user";

      export default function Cart() {
        return (
          <View>
            <Text>Cart of {user.name}</Text>
            <Link href="/help">Help</Link>
          </View>
        );
      }
    app/help.tsx: |
      import { Text } from "react-native";

      export default function Help() {
        return <Text>Ask us</Text>;
      }
    app/account/settings.tsx: |
      import { Text } from "react-native";
      import { user } from "../../user";

      export default function Settings() {
        return <Text>{user.settings.theme} mode</Text>;
      }
    app/item/[id].tsx: |
      import { useLocalSearchParams } from "expo-router";
      import { Text } from "react-native";

      export default function Item() {
        return <Text>{useLocalSearchParams<{ id: string }>().id.toUpperCase()}</Text>;
      }

# A route has an unhandled rejection, and the screen of another depends on the visits before it.
brokenBase:
  files:
    app/recent.tsx: |
      import { Text } from "react-native";

      export default function Recent() {
        globalThis.hasSeenRecent = true;
        return <Text>Nothing yet</Text>;
      }
  replace:
    - [app/account/settings.tsx, '} mode', '} mode{globalThis.hasSeenRecent && ", all caught up"}']
    - [app/help.tsx, '  return', "  Promise.reject(new Error(\"the help desk is offline\"));\n  return"]

good:
  - name: new-route
    change:
      files:
        app/offers.tsx: |
          import { Text } from "react-native";

          export default () => <Text>Two for one</Text>;
      replace:
        - [app/index.tsx, '</View>', "  <Link href=\"/offers\">Offers</Link>\n    </View>"]
    flow: [{extendedWaitUntil: {visible: Offers, timeout: 2000}}, {tap: Offers}, {expect: Two for one}]
    verdict: Verified
    routes: {/offers: Added, /: Changed, /help: Unchanged, /account/orders: Unchanged}

  - name: route-moved-to-group
    change:
      delete: [app/help.tsx]
      files:
        app/(info)/help/index.tsx: |
          import { Text } from "react-native";

          export default () => <Text>Ask us</Text>;
    flow: [{tap: Help}, {expect: Ask us}]
    verdict: NoVisibleChange
    routes: {/help: Unchanged}

  - name: route-and-link-removed
    change:
      delete: [app/help.tsx]
      replace:
        - [app/index.tsx, '<Link href="/help">Help</Link>', '']
    flow: [{expect: Cart of Ann}]
    verdict: Verified
    routes: {/help: Removed}

  - name: route-with-search-parameter
    change:
      files:
        app/search.tsx: |
          import { useLocalSearchParams } from "expo-router";
          import { Text } from "react-native";

          export default () => <Text>{useLocalSearchParams<{ term: string }>().term.toUpperCase()}</Text>;
      replace:
        - [app/index.tsx, '</View>', "  <Link href=\"/search?term=tea\">Find</Link>\n    </View>"]
    flow: [{extendedWaitUntil: {visible: Find, timeout: 2000}}, {tap: Find}, {expect: TEA}]
    verdict: Verified
    routes: {/search: Skipped}

  - name: change-beside-failing-route
    onBrokenBase: true
    change:
      replace:
        - [app/index.tsx, Cart of, Basket of]
        - [app/recent.tsx, Nothing yet, No orders yet]
    flow: [{expect: Ann}]
    verdict: Verified
    routes: {/help: AlreadyFailing, /account/settings: Unchanged, /recent: Changed}

faulty:
  - name: crash-on-other-screen
    change:
      replace:
        - [user.ts, 'settings:', 'preferences:']
        - [app/index.tsx, Cart of, Basket of]
    verdict: Regression in route /account/settings
    routes: {/: Changed, /help: Unchanged, /account/orders: Unchanged, "/item/[id]": Skipped}

  - name: late-rejection
    change:
      replace:
        - [app/help.tsx, 'import { Text }', "import { useEffect } from \"react\";\nimport { Text }"]
        - - app/help.tsx
          - '  return'
          - "  useEffect(() => void setTimeout(() => Promise.reject(new Error(\"no agents\")), 2500), []);\n  return"
    verdict: Regression in route /help

  - name: linked-route-removed
    change:
      delete: [app/help.tsx]
    verdict: Regression in route /help

  - name: new-route-throws
    change:
      files:
        app/offers.tsx: |
          import { Text } from "react-native";

          export default () => <Text>{JSON.parse("{offers")}</Text>;
      replace:
        - [app/index.tsx, '</View>', "  <Link href=\"/offers\">Offers</Link>\n    </View>"]
    flow: [{expect: Cart of Ann}]
    verdict: Regression in route /offers

  - name: crash-behind-error-boundary
    change:
      files:
        app/account/orders.tsx: |
          import { Text } from "react-native";

          export const ErrorBoundary = () => <Text>Nothing was bought</Text>;
          export default () => <Text>{[].at(0).name}</Text>;
    verdict: Regression in route /account/orders

  - name: crash-on-failing-route
    onBrokenBase: true
    change:
      replace:
        - [app/help.tsx, Ask us, 'Ask {support.name}']
    verdict: Regression in route /help

  - name: redirect-to-missing-route
    change:
      files:
        app/help.tsx: |
          import { Redirect } from "expo-router";

          export default () => <Redirect href="/support" />;
    verdict: Regression in route /help
