import { useEffect, useState } from "react";
import { Pressable, Text, View } from "react-native";

export default function Cart() {
  const [isOrdered, setOrdered] = useState(false);
  // Expo answers this with a toast, just where the button is.
  useEffect(() => console.error("analytics is offline"), []);
  return (
    <View style={{ flex: 1, justifyContent: "space-between" }}>
      <Text>{isOrdered ? "Ordered" : "Your cart"}</Text>
      <Pressable style={{ padding: 24 }} onPress={() => setOrdered(true)}>
        <Text>Buy</Text>
      </Pressable>
    </View>
  );
}
