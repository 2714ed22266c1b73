// React Navigation's JavaScript stack, which keeps the lower screens mounted.

import { NavigationContainer } from "@react-navigation/native";
import { createStackNavigator } from "@react-navigation/stack";
import { Text, View } from "react-native";
import { Action } from "./controls";

const Stack = createStackNavigator();

function Inbox({ navigation }) {
  return (
    <View>
      <Text>Two unread</Text>
      <Action title="Read message" onPress={() => navigation.navigate("Message")} />
    </View>
  );
}

const Message = ({ navigation }) => <Action title="Write reply" onPress={() => navigation.navigate("Reply")} />;
const Reply = ({ navigation }) => <Action title="Discard reply" onPress={navigation.goBack} />;

export default function StackScene() {
  return (
    <NavigationContainer>
      <Stack.Navigator>
        <Stack.Screen name="Inbox" component={Inbox} />
        <Stack.Screen name="Message" component={Message} />
        <Stack.Screen name="Reply" component={Reply} options={{ presentation: "modal" }} />
      </Stack.Navigator>
    </NavigationContainer>
  );
}
