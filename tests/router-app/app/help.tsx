import { Text } from "react-native";

export default function Help() {
  return <Text onPress={() => import("../answers")}>Ask us</Text>;
}
