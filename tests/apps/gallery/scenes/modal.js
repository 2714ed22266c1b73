// React Native's Modal, declared below a header so that its position in its parent is not the origin.

import { useState } from "react";
import { Modal, Text, View } from "react-native";
import { Action } from "./controls";

export default function ModalScene() {
  const [presentation, setPresentation] = useState();
  const [choice, setChoice] = useState("nothing");
  const choose = (size) => {
    setChoice(size);
    setPresentation(undefined);
  };
  return (
    <View style={{ flex: 1 }}>
      <Text>{`Chose ${choice}`}</Text>
      <Action title="Open sheet" onPress={() => setPresentation("pageSheet")} />
      <Action title="Open full screen" onPress={() => setPresentation("fullScreen")} />
      <View style={{ padding: 20 }}>
        <Modal visible={Boolean(presentation)} presentationStyle={presentation}>
          {["Small", "Medium", "Large"].map((size) => (
            <Action key={size} title={size} onPress={() => choose(size)} />
          ))}
        </Modal>
      </View>
    </View>
  );
}
