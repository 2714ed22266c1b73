import type { ReactElement } from "react";
import { Platform, Text, View } from "react-native";
import { shared } from "./theme";

export function AboutScreen(): ReactElement {
  return (
    <View style={shared.screen}>
      <Text style={shared.text}>A small app for trying execbro.</Text>
      <Text style={shared.faint}>Running on {Platform.OS}</Text>
    </View>
  );
}
