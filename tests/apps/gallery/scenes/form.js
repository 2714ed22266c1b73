// Two controls that a soft keyboard keeps from a tap: one in a ScrollView, and one at the bottom of the screen.

import { useState } from "react";
import { ScrollView, Text, TextInput, View } from "react-native";
import { Action } from "./controls";

export default function FormScene() {
  const [name, setName] = useState("");
  const [status, setStatus] = useState("Not saved");
  return (
    <View style={{ flex: 1 }}>
      <ScrollView>
        <TextInput placeholder="Name" value={name} onChangeText={setName} style={{ padding: 12 }} />
        <Action title="Check" onPress={() => setStatus(`Checked ${name}`)} />
        <Text>{status}</Text>
      </ScrollView>
      <Action title="Submit" onPress={() => setStatus(`Sent ${name}`)} />
    </View>
  );
}
