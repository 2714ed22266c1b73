import { type ReactElement, useEffect, useState } from "react";
import { FlatList, Text, View } from "react-native";
import { fetchOrders, type Order, price } from "./orders";
import { shared } from "./theme";

export function OrdersScreen(): ReactElement {
  const [orders, setOrders] = useState<Order[]>([]);
  const [notice, setNotice] = useState("Loading…");

  useEffect(() => {
    fetchOrders()
      .then(setOrders)
      .then(() => setNotice("No orders yet"))
      .catch((error: Error) => setNotice(error.message));
  }, []);

  return (
    <View style={shared.screen}>
      <FlatList
        testID="orders"
        data={orders}
        contentContainerStyle={shared.list}
        ListEmptyComponent={<Text style={shared.faint}>{notice}</Text>}
        renderItem={({ item: order }) => (
          <View style={shared.card} testID={`order-${order.id}`}>
            <Text style={shared.text}>{order.item}</Text>
            <Text style={shared.faint}>{price(order.cents)}</Text>
          </View>
        )}
      />
    </View>
  );
}
