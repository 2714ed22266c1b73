// Loaded into Node. Resolves `localhost` as macOS does: to ::1 first, unless Node is told to prefer IPv4.

const dns = require("node:dns");

const lookup = dns.lookup;
dns.lookup = Object.assign((hostname, ...rest) => {
  const options = typeof rest[0] === "object" ? rest[0] : {};
  const isUnconstrained = !options.all && !options.family && dns.getDefaultResultOrder() !== "ipv4first";
  return lookup(hostname === "localhost" && isUnconstrained ? "::1" : hostname, ...rest);
}, lookup);
