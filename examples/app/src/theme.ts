import { StyleSheet } from "react-native";

export const colors = { accent: "#0b6e4f", page: "#f6f4ef", card: "#ffffff", text: "#1c1b19", faint: "#6b6760" };

export const shared = StyleSheet.create({
  screen: { flex: 1, padding: 16, gap: 12 },
  card: {
    flexDirection: "row",
    justifyContent: "space-between",
    padding: 16,
    borderRadius: 12,
    backgroundColor: colors.card,
  },
  list: { gap: 8 },
  text: { fontSize: 17, color: colors.text },
  faint: { fontSize: 15, color: colors.faint },
});
