import { Text } from "react-native";

export default function Orders() {
  return <Text>Nothing was bought</Text>;
}
