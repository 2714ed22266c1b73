// Shows one scene at a time, which is selected in the menu or with the global `showScene(name)`.

import "./global.css";
import { registerRootComponent } from "expo";
import { useState } from "react";
import { Text, View } from "react-native";
import { Action } from "./scenes/controls";

// Loaded on demand, so that a device runs only the libraries whose native modules it has.
const SCENES = {
  alert: () => require("./scenes/alert"),
  dom: () => require("./scenes/dom"),
  drawer: () => require("./scenes/drawer"),
  form: () => require("./scenes/form"),
  list: () => require("./scenes/list"),
  modal: () => require("./scenes/modal"),
  nested: () => require("./scenes/nested"),
  nativewind: () => require("./scenes/nativewind"),
  navigation: () => require("./scenes/navigation"),
  overlay: () => require("./scenes/overlay"),
  painting: () => require("./scenes/painting"),
  paper: () => require("./scenes/paper"),
  sheet: () => require("./scenes/sheet"),
  sections: () => require("./scenes/sections"),
  stack: () => require("./scenes/stack"),
};

function Gallery() {
  const [name, setName] = useState();
  globalThis.showScene = setName;
  const Scene = name && SCENES[name]().default;
  if (Scene) return <Scene />;
  return (
    <View>
      <Text>Gallery</Text>
      {Object.keys(SCENES).map((scene) => (
        <Action key={scene} title={scene} onPress={() => setName(scene)} />
      ))}
    </View>
  );
}

registerRootComponent(Gallery);
