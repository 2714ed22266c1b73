// A horizontal ScrollView, and a FlatList that mounts only some of its rows, under a floating button.

import { useState } from "react";
import { FlatList, ScrollView, Text, View } from "react-native";
import { Action } from "./controls";

const createNames = (prefix, length) => Array.from({ length }, (_, index) => `${prefix} ${index}`);
const CHIPS = createNames("Chip", 12);
const ROWS = createNames("Row", 120);

export default function ListScene() {
  const [pressed, setPressed] = useState("nothing");
  const renderAction = (title) => (
    <Action key={title} title={title} onPress={() => setPressed(title.replace(" ", "-"))} />
  );
  return (
    <View style={{ flex: 1 }}>
      <Text>{`Pressed ${pressed}`}</Text>
      <ScrollView horizontal style={{ flexGrow: 0, flexShrink: 0 }}>
        {CHIPS.map(renderAction)}
      </ScrollView>
      <FlatList style={{ flex: 1 }} data={ROWS} windowSize={5} renderItem={({ item }) => renderAction(item)} />
      <Action
        title="New"
        style={{ position: "absolute", bottom: 40, left: 160, backgroundColor: "#fc6" }}
        onPress={() => setPressed("New")}
      />
    </View>
  );
}
