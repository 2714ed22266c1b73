// A ScrollView with content that scrolling reaches, and content that it does not.

import { useState } from "react";
import { ScrollView, Text, useWindowDimensions, View } from "react-native";
import { Action, fill } from "./controls";

export default function SectionsScene() {
  const [isFinished, setFinished] = useState(false);
  const { width } = useWindowDimensions();
  return (
    <ScrollView style={{ flex: 1 }}>
      <View>
        <Text>Shaded caption</Text>
        <View style={[fill, { backgroundColor: "rgba(0, 0, 255, 0.3)" }]} />
      </View>
      <View style={{ height: 0, overflow: "hidden" }}>
        <Action title="Collapsed action" style={{ height: 40 }} />
      </View>
      <Action title="Side action" style={{ transform: [{ translateX: 500 }] }} />
      <View style={{ height: 1500 }} />
      <ScrollView horizontal pagingEnabled style={{ height: 300 }}>
        <View style={{ width }}>
          <Text>First page</Text>
        </View>
        <View style={{ width, alignItems: "flex-start" }}>
          <Action title="Finish tour" onPress={() => setFinished(true)} />
          {isFinished && <Text>Tour finished</Text>}
        </View>
      </ScrollView>
    </ScrollView>
  );
}
