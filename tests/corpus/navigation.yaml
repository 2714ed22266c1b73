# React Navigation on the gallery's dependencies: a static stack, lazy tabs, and a dynamic stack inside one tab.
# tests/e2e/corpus/case.rs describes the format. The expected verdicts are model-labelled.
app: tests/apps/gallery
base:
  delete: [scenes, babel.config.js, metro.config.js, tailwind.config.js, global.css]
  files:
    index.js: |
      import { createBottomTabNavigator } from "@react-navigation/bottom-tabs";
      import { createStaticNavigation } from "@react-navigation/native";
      import { createNativeStackNavigator } from "@react-navigation/native-stack";
      import { registerRootComponent } from "expo";
      import { Text } from "react-native";
      import { Feed } from "./Feed";
      import { Settings } from "./Settings";

      const Post = ({ route }) => <Text>Post {route.params.id}</Text>;
      const Home = createBottomTabNavigator({ screens: { Feed, Settings } });
      const Navigation = createStaticNavigation(createNativeStackNavigator({ screens: { Home, Post } }));

      registerRootComponent(() => <Navigation />);
    Feed.js: |
      import { useNavigation } from "@react-navigation/native";
      import { Button, View } from "react-native";

      export function Feed() {
        const navigation = useNavigation();
        return (
          <View>
            <Button title="Read" onPress={() => navigation.navigate("Post", { id: 7 })} />
          </View>
        );
      }
    Settings.js: |
      import { createNativeStackNavigator } from "@react-navigation/native-stack";
      import { Button, Text } from "react-native";

      const Stack = createNativeStackNavigator();
      const General = ({ navigation }) => <Button title="Open privacy" onPress={() => navigation.navigate("Privacy")} />;
      const Privacy = () => <Text>No tracking</Text>;

      export const Settings = () => (
        <Stack.Navigator>
          <Stack.Screen name="General" component={General} />
          <Stack.Screen name="Privacy" component={Privacy} />
        </Stack.Navigator>
      );

good:
  - name: new-screen-with-parameters
    change:
      replace:
        - [index.js, 'const Home', "const Author = ({ route }) => <Text>By {route.params.author.name}</Text>;\nconst Home"]
        - [index.js, 'Home, Post }', 'Home, Post, Author }']
        - - Feed.js
          - '</View>'
          - "  <Button title=\"Author\" onPress={() => navigation.navigate(\"Author\", { author: { name: \"Ann\" } })} />\n    </View>"
    flow: [{extendedWaitUntil: {visible: Author, timeout: 2000}}, {tap: Author}, {expect: By Ann}]
    verdict: Verified
    routes: {Author: Skipped, Post: Skipped, Home > Feed: Changed, Home > Settings > Privacy: Unchanged}

  - name: renamed-parameter
    change:
      replace:
        - [index.js, route.params.id, route.params.postId]
        - [Feed.js, 'id: 7', 'postId: 7']
    flow: [{tap: Read}, {expect: Post 7}]
    verdict: NoVisibleChange
    routes: {Post: Skipped}

  - name: text-in-nested-stack
    change:
      replace:
        - [Settings.js, No tracking, No advertising]
    flow: [{tap: Settings}, {tap: Open privacy}, {expectNo: Open privacy}]
    verdict: Verified
    routes: {Home > Settings > Privacy: Changed, Home > Settings > General: Unchanged}

faulty:
  - name: crash-in-nested-stack
    change:
      replace:
        - [Settings.js, 'No tracking', '{policy.summary}']
    verdict: Regression in route Home > Settings > Privacy
    routes: {Home > Feed: Unchanged, Home > Settings > General: Unchanged, Post: Skipped}

  - name: linked-screen-unregistered
    change:
      replace:
        - [Settings.js, '<Stack.Screen name="Privacy" component={Privacy} />', '']
    verdict: Regression in route Home > Settings > Privacy

  - name: parameter-never-passed
    change:
      replace:
        - [Settings.js, 'Privacy = () => <Text>No tracking', 'Privacy = ({ route }) => <Text>{route.params.section}']
    verdict: Regression in route Home > Settings > Privacy
