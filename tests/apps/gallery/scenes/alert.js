// A native alert whose button has the same text as the app's.

import { useState } from "react";
import { Alert, Text, View } from "react-native";
import { Action } from "./controls";

export default function AlertScene() {
  const [result, setResult] = useState("Draft exists");
  const buttons = [{ text: "Keep" }, { text: "Delete", onPress: () => setResult("Draft removed") }];
  return (
    <View style={{ flex: 1 }}>
      <Text>{result}</Text>
      <Action title="Delete" onPress={() => Alert.alert("Are you sure?", "This is permanent.", buttons)} />
    </View>
  );
}
