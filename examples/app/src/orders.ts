import { NativeModules, Platform } from "react-native";

export type Order = { id: number; item: string; cents: number };

/** The dev server doubles as the shop's API: it serves the files in public/. */
function server(): string {
  return Platform.OS === "web" ? "" : new URL(NativeModules.SourceCode.getConstants().scriptURL).origin;
}

export async function fetchOrders(): Promise<Order[]> {
  const response = await fetch(`${server()}/orders.json`);
  if (!response.ok) {
    throw new Error(`The server answered ${response.status}`);
  }
  return response.json();
}

export function price(cents: number): string {
  return `$${(cents / 100).toFixed(2)}`;
}
