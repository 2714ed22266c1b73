import { Pressable, Text } from "react-native";

export const fill = { position: "absolute", top: 0, right: 0, bottom: 0, left: 0 };

export function Action({ title, style, ...props }) {
  return (
    <Pressable role="button" style={[{ padding: 12, margin: 4, backgroundColor: "#cde" }, style]} {...props}>
      <Text>{title}</Text>
    </Pressable>
  );
}
