// The published schemas of GitHub and Linear, against which every request and response is checked.
import { readdirSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";

const modules = `${process.env.SERVICE_TOOLS}/node_modules`;
const require = createRequire(`${modules}/`);
/** @param {string} path */
const readJson = (path) => JSON.parse(readFileSync(`${modules}/${path}`, "utf8"));

/** A request or a response that the schema does not allow. */
export class SchemaViolation extends Error {}

/** @template T @param {() => T} load @returns {() => T} */
function loadOnce(load) {
  /** @type {T | undefined} */
  let value;
  return () => {
    value ??= load();
    return value;
  };
}

export const getGitHubSchema = loadOnce(() =>
  require("graphql").buildClientSchema(readJson("@octokit/graphql-schema/schema.json"), { assumeValid: true }),
);

/** Linear's package has its schema as generated TypeScript types, which this converts back. */
export const getLinearSchema = loadOnce(() => {
  const directory = `${modules}/@linear/sdk/dist`;
  const file = readdirSync(directory).find((name) => /^index-.*\.d\.mts$/.test(name));
  const source = readFileSync(`${directory}/${file}`, "utf8").replace(/\/\*\*.*?\*\//gs, "");
  const bodies = new Map([...source.matchAll(/^type (\w+) = (?:\w+ & )*\{\n(.*?)^\};/gms)].map((it) => [it[1], it[2]]));
  const definitions = new Map(["ID", "String", "Int", "Float", "Boolean"].map((name) => [name, ""]));
  /** @param {string} text @returns {string} */
  const convertType = (text) => {
    const [, wrapper, inner] = text.match(/^(\w+)<(.*)>$/) ?? [];
    if (wrapper) return wrapper === "Array" ? `[${convertType(inner)}]!` : convertType(inner).replace(/!$/, "");
    const name = text.match(/^Scalars\["(\w+)"\]/)?.[1] ?? text;
    defineType(name);
    return `${name}!`;
  };
  /** @param {string} typeName @param {boolean} isObject @returns {string} */
  const convertFields = (typeName, isObject) =>
    [...(bodies.get(typeName) ?? "").matchAll(/^ {2}(?!__)(\w+)\??: (.*);$/gm)]
      .map(([, field, type]) => {
        const argumentsName = `${typeName}${field[0].toUpperCase()}${field.slice(1)}Args`;
        const parameters = isObject && bodies.has(argumentsName) ? `(${convertFields(argumentsName, false)})` : "";
        return `${field}${parameters}: ${convertType(type)}`;
      })
      .join("\n");
  /** @param {string} name */
  const defineType = (name) => {
    if (definitions.has(name)) return;
    definitions.set(name, `scalar ${name}`);
    const isObject = bodies.get(name)?.includes("__typename") ?? false;
    const fields = convertFields(name, isObject);
    if (fields) definitions.set(name, `${isObject ? "type" : "input"} ${name} {\n${fields}\n}`);
  };
  ["Query", "Mutation"].forEach(defineType);
  return require("graphql").buildSchema([...definitions.values()].join("\n"), { assumeValid: true, noLocation: true });
});

/** An error that a resolver returns to the client, with the fields that the service adds. */
export class ServiceError extends Error {
  /** @param {string} message @param {object} fields */
  constructor(message, fields) {
    super(message);
    this.fields = fields;
  }
}

/**
 * Validates and executes a query. A field that `root` leaves out gets an empty value of its type.
 * @param {any} schema @param {object} root @param {{query: string, variables?: object}} request
 */
export function executeGraphql(schema, root, { query, variables }) {
  const graphql = require("graphql");
  const document = graphql.parse(query);
  // GitHub accepts fields of one name whose types differ only in nullability, and gh relies on that.
  const rules = graphql.specifiedRules.filter((rule) => rule !== graphql.OverlappingFieldsCanBeMergedRule);
  const [invalid] = graphql.validate(schema, document, rules);
  if (invalid) throw new SchemaViolation(`${invalid.message} in ${query}`);
  const fieldResolver = (source, parameters, _, { fieldName, returnType }) => {
    const isConnection = graphql.getNamedType(returnType).name.endsWith("Connection");
    if (
      isConnection &&
      Math.max(parameters.first ?? 0, parameters.last ?? 0) > (fieldName === "timelineItems" ? 250 : 100)
    ) {
      throw new SchemaViolation(`${fieldName} asks for too many nodes`);
    }
    const value = typeof source[fieldName] === "function" ? source[fieldName](parameters) : source[fieldName];
    if (value !== undefined || !graphql.isNonNullType(returnType)) return value;
    const type = returnType.ofType;
    if (graphql.isListType(type)) return [];
    if (graphql.isEnumType(type)) return type.getValues()[0].value;
    return graphql.isLeafType(type) ? ({ Int: 0, Float: 0, Boolean: false }[type.name] ?? "") : {};
  };
  const result = graphql.executeSync({ schema, document, rootValue: root, variableValues: variables, fieldResolver });
  const errors = result.errors?.map(({ originalError, message, path }) => {
    if (!(originalError instanceof ServiceError)) throw new SchemaViolation(`${message} in ${query}`);
    return { message, path, ...originalError.fields };
  });
  return { body: { data: result.data, errors }, points: Math.max(1, Math.round(countConnections(document) / 100)) };
}

/** GitHub's cost of a query: the requests that its connections would need if each were full. @param {any} document */
function countConnections(document) {
  /** @param {any} node @param {number} parentCount @returns {number} */
  const visit = (node, parentCount) =>
    (node.selectionSet?.selections ?? []).reduce((total, selection) => {
      if (selection.kind === "FragmentSpread") {
        return (
          total +
          visit(
            document.definitions.find((it) => it.name?.value === selection.name.value),
            parentCount,
          )
        );
      }
      const size = selection.arguments?.find((it) => ["first", "last"].includes(it.name.value));
      const isConnection = size || ["reviews", "contexts"].includes(selection.name?.value);
      return total + (isConnection ? parentCount : 0) + visit(selection, parentCount * Number(size?.value.value ?? 1));
    }, 0);
  return visit(
    document.definitions.find((it) => it.kind === "OperationDefinition"),
    1,
  );
}

const getOpenApi = loadOnce(() => readJson("@octokit/openapi/generated/api.github.com.json"));

/** Returns `schema` without references, in the dialect that Ajv reads. @param {any} schema @returns {any} */
function dereference(schema) {
  if (Array.isArray(schema)) return schema.map(dereference);
  if (typeof schema !== "object" || schema === null) return schema;
  if (schema.$ref)
    return dereference(
      schema.$ref
        .split("/")
        .slice(1)
        .reduce((parent, key) => parent[key], getOpenApi()),
    );
  const entries = Object.entries(schema).filter(([key]) => !["example", "examples"].includes(key));
  const { nullable, ...result } = Object.fromEntries(entries.map(([key, value]) => [key, dereference(value)]));
  return nullable === true ? { anyOf: [result, { type: "null" }] } : result;
}

/** Adds the required fields that `value` lacks, and rejects a field that `schema` lacks. @returns {any} */
function completeValue(schema, value) {
  if (schema.anyOf && (value ?? null) === null && schema.anyOf.at(-1).type === "null") return null;
  const alternative = (schema.anyOf ?? schema.oneOf)?.[0];
  if (alternative) return completeValue(alternative, value);
  if (schema.type === "array") return (value ?? []).map((item) => completeValue(schema.items, item));
  if (schema.type !== "object") return value ?? schema.enum?.[0] ?? { string: "", boolean: false }[schema.type] ?? 0;
  const keys = new Set([...(schema.required ?? []), ...Object.keys(value ?? {})]);
  const completeField = (key) => {
    if (!schema.properties?.[key]) throw new SchemaViolation(`the schema has no field ${key}`);
    return [key, completeValue(schema.properties[key], value?.[key])];
  };
  return Object.fromEntries([...keys].map(completeField));
}

const getAjv = loadOnce(() => new (require("ajv"))({ strict: false, validateFormats: false, validateSchema: false }));
/** @type {Map<string, any>} */
const operations = new Map();

/** @param {any} schema @param {unknown} value */
function validateValue(schema, value) {
  if (!getAjv().validate(schema, value)) throw new SchemaViolation(getAjv().errorsText());
}

/**
 * Checks a REST request, and returns a function that completes and checks its response's body.
 * @param {string} method @param {string} template @param {URLSearchParams} query @param {unknown} body
 */
export function checkRestRequest(method, template, query, body) {
  const key = `${method} ${template}`;
  if (!operations.has(key)) operations.set(key, dereference(getOpenApi().paths[template]?.[method.toLowerCase()]));
  const operation = operations.get(key);
  if (!operation) throw new SchemaViolation(`GitHub has no ${key}`);
  for (const [name, value] of query) {
    const schema = operation.parameters.find((it) => it.in === "query" && it.name === name)?.schema;
    if (!schema) throw new SchemaViolation(`${key} has no parameter ${name}`);
    validateValue(schema, schema.type === "integer" ? Number(value) : value);
  }
  if (operation.requestBody) validateValue(operation.requestBody.content["application/json"].schema, body);
  return (/** @type {number} */ status, /** @type {unknown} */ responseBody) => {
    const schema = operation.responses[status]?.content?.["application/json"]?.schema;
    if (status < 400 && !operation.responses[status]) throw new SchemaViolation(`${key} never answers ${status}`);
    if (!schema || status >= 400) return responseBody;
    const completed = completeValue(schema, responseBody);
    validateValue(schema, completed);
    return completed;
  };
}
