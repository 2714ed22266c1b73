// Controls inside other controls, inside plain text and inside plain views.

import { useState } from "react";
import { Pressable, Text, View } from "react-native";
import { Action } from "./controls";

export default function NestedScene() {
  const [presses, setPresses] = useState([]);
  const createHandler = (name) => () => setPresses((previous) => [...previous, name]);
  return (
    <View style={{ flex: 1 }}>
      <Text>{`Presses: [${presses}]`}</Text>
      <Pressable onPress={createHandler("card")} style={{ padding: 10 }}>
        <Action title="Sold out" disabled />
      </Pressable>
      <Text>
        Have an account?{" "}
        <Text onPress={createHandler("link")}>Sign in with the address that you registered with, and its password</Text>
      </Text>
      <View testID="row" style={{ flexDirection: "row" }}>
        <Text style={{ width: 100 }}>Row label</Text>
        <Action title="Erase" onPress={createHandler("erase")} style={{ flex: 1 }} />
      </View>
      <View testID="toolbar" style={{ flexDirection: "row" }}>
        <Action title="Undo" onPress={createHandler("undo")} style={{ flex: 1, margin: 0 }} />
        <Action title="Redo" onPress={createHandler("redo")} style={{ flex: 2, margin: 0 }} />
      </View>
      <View testID="wrapper" style={{ padding: 20 }}>
        <Action title="Save" onPress={createHandler("save")} />
      </View>
    </View>
  );
}
