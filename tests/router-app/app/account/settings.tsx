import { Text } from "react-native";

export default function Settings() {
  return <Text>Dark mode</Text>;
}
