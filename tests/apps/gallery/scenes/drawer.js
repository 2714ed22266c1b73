import { createDrawerNavigator } from "@react-navigation/drawer";
import { NavigationContainer } from "@react-navigation/native";
import { Text } from "react-native";
import { Action } from "./controls";

const Drawer = createDrawerNavigator();
const Library = ({ navigation }) => <Action title="Open the menu" onPress={navigation.openDrawer} />;
const Archive = () => <Text>Nothing is stored</Text>;

export default function DrawerScene() {
  return (
    <NavigationContainer>
      <Drawer.Navigator>
        <Drawer.Screen name="Library" component={Library} />
        <Drawer.Screen name="Archive" component={Archive} />
      </Drawer.Navigator>
    </NavigationContainer>
  );
}
