// Routing and paging, for all services.
import { project } from "./project.mjs";

/**
 * @typedef {{method: string, url: URL, headers: import("node:http").IncomingHttpHeaders, body: any, bytes: Buffer}} Request
 * @typedef {{status?: number, headers?: Record<string, string>, body?: unknown, points?: number}} Response
 * @typedef {Record<string, (parameters: Record<string, string>, request: Request) => Response | undefined>} Routes
 */

export const origins = { service: "", storage: "" };

/** The keys of `routes` look like `GET /issues/{number}`. @param {Routes} routes @param {Request} request */
export function findRoute(routes, request) {
  for (const [key, handle] of Object.entries(routes)) {
    const match = `${request.method} ${request.url.pathname}`.match(`^${key.replace(/\{(\w+)\}/g, "(?<$1>[^/]+)")}$`);
    if (match) return { template: key.split(" ")[1], respond: () => handle(match.groups ?? {}, request) };
  }
  throw new Error(`no route for ${request.method} ${request.url}`);
}

/** A page with a `Link` header, as on GitHub and GitLab. @param {unknown[]} items @param {Request} request */
export function paginate(items, { url }) {
  const size = Math.min(Number(url.searchParams.get("per_page") ?? 20), project.pageSize);
  const page = Number(url.searchParams.get("page") ?? 1);
  const nextUrl = new URL(url);
  nextUrl.searchParams.set("page", String(page + 1));
  const headers = page * size < items.length ? { link: `<${nextUrl}>; rel="next"` } : {};
  return { headers, body: items.slice((page - 1) * size, page * size) };
}

/** A GraphQL connection. @param {unknown[]} items */
export const createConnection =
  (items) =>
  /** @param {{first?: number, last?: number, after?: string}} parameters */
  ({ first, last, after }) => {
    const start = last ? Math.max(0, items.length - last) : Number(after ?? 0);
    const end = last ? items.length : start + Math.min(first ?? 50, project.pageSize);
    const pageInfo = { hasNextPage: end < items.length, endCursor: String(end) };
    return { nodes: items.slice(start, end), totalCount: items.length, pageInfo };
  };

/** A signed URL on another origin, which must receive no token. @param {string} path @returns {Response} */
export const redirectToStorage = (path) => ({ status: 302, headers: { location: `${origins.storage}${path}` } });
