import { type ReactElement, useState } from "react";
import { Pressable, StyleSheet, Text, View } from "react-native";
import { AboutScreen } from "./AboutScreen";
import { NotesScreen } from "./NotesScreen";
import { OrdersScreen } from "./OrdersScreen";
import { colors, shared } from "./theme";

const tabs = [
  { name: "Orders", Screen: OrdersScreen },
  { name: "Notes", Screen: NotesScreen },
  { name: "About", Screen: AboutScreen },
];

export function App(): ReactElement {
  const [current, setCurrent] = useState(tabs[0]);

  return (
    <View style={styles.app}>
      <Text role="heading" style={styles.header}>
        Corner Shop
      </Text>
      <current.Screen />
      <View style={styles.tabs}>
        {tabs.map((tab) => (
          <Pressable key={tab.name} role="tab" testID={`tab-${tab.name}`} onPress={() => setCurrent(tab)}>
            <Text style={[shared.faint, tab === current && styles.currentTab]}>{tab.name}</Text>
          </Pressable>
        ))}
      </View>
    </View>
  );
}

const styles = StyleSheet.create({
  app: { flex: 1, backgroundColor: colors.page },
  header: {
    padding: 16,
    paddingTop: 56,
    fontSize: 28,
    fontWeight: "700",
    color: colors.card,
    backgroundColor: colors.accent,
  },
  tabs: { flexDirection: "row", justifyContent: "space-around", padding: 20, backgroundColor: colors.card },
  currentTab: { fontWeight: "700", color: colors.accent },
});
