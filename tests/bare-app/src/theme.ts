export const colors = { accent: "#0b6e4f" };
