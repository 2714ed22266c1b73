// React Navigation's default bottom tabs in a native stack, with a pushed screen and a modal one.

import { createBottomTabNavigator } from "@react-navigation/bottom-tabs";
import { NavigationContainer } from "@react-navigation/native";
import { createNativeStackNavigator } from "@react-navigation/native-stack";
import { Text, View } from "react-native";
import { Action } from "./controls";

const Tabs = createBottomTabNavigator();
const Stack = createNativeStackNavigator();

function Feed({ navigation }) {
  return (
    <View>
      <Text>Latest posts</Text>
      <Action title="Open details" onPress={() => navigation.navigate("Details")} />
      <Action title="Write a post" onPress={() => navigation.navigate("Compose")} />
    </View>
  );
}

const Search = () => <Text>No results yet</Text>;
const Profile = () => <Text>Signed in as Ann</Text>;
const Details = ({ navigation }) => <Action title="Close details" onPress={navigation.goBack} />;
const Compose = ({ navigation }) => <Action title="Discard draft" onPress={navigation.goBack} />;

function Home() {
  return (
    <Tabs.Navigator>
      <Tabs.Screen name="Feed" component={Feed} />
      <Tabs.Screen name="Search" component={Search} options={{ tabBarButtonTestID: "tab-search" }} />
      <Tabs.Screen name="Profile" component={Profile} />
    </Tabs.Navigator>
  );
}

export default function NavigationScene() {
  return (
    <NavigationContainer>
      <Stack.Navigator>
        <Stack.Screen name="Home" component={Home} options={{ headerShown: false }} />
        <Stack.Screen name="Details" component={Details} options={{ title: "Post 7" }} />
        <Stack.Screen name="Compose" component={Compose} options={{ presentation: "modal", headerShown: false }} />
      </Stack.Navigator>
    </NavigationContainer>
  );
}
