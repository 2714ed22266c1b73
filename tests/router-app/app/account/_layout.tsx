import { Tabs } from "expo-router";

export default function AccountLayout() {
  return (
    <Tabs>
      <Tabs.Screen name="orders" options={{ title: "Orders" }} />
      <Tabs.Screen name="settings" options={{ title: "Settings", tabBarButtonTestID: "tab-settings" }} />
    </Tabs>
  );
}
