#!/usr/bin/env node
// A second verifier of an unpacked bundle, written from formats/envelope-1.md. Needs Node 20 and nothing else.
//   node verifier.js verify FOLDER [--trust FILE]... --integrity-only [--strict] [--max-LIMIT N]... --json
// It gives no verdict on a pack or on a bundle with withheld parts. The folder must not change while it runs.
"use strict";
const crypto = require("node:crypto");
const fs = require("node:fs");
const { isUtf8 } = require("node:buffer");
const { isDeepStrictEqual, parseArgs } = require("node:util");

const ENVELOPE = ["PROVENANCE.files", "PROVENANCE.json", "PROVENANCE.sig"];
const PAYLOAD_TYPE = "application/vnd.in-toto+json";
const PACK = "predev-pack/1";
const REPO = "env/environment/repo/";
const limits = {
  "max-entries": 5e6, "max-listing-size": 2 ** 30, "max-file-size": 2 ** 36,
  "max-total-size": 2 ** 40, "max-document-size": 2 ** 25, "max-json-depth": 64,
};

// ---- Findings and small tools

class Stop extends Error {} // An error was reported, and what it guards is not looked at (ENV-30).
const findings = [];
const report = (severity, code, message, path) => findings.push({ code, severity, message, path });
const error = (...finding) => report("error", ...finding);
const has = (severity) => findings.some((finding) => finding.severity === severity);
function need(condition, ...finding) {
  if (condition) return;
  error(...finding);
  throw new Stop();
}
function stopOnError() {
  if (has("error")) throw new Stop();
}
function usable(condition, message) {
  if (!condition) throw new Error(message);
}
const within = (option, amount, path) => need(amount <= limits[option], "limit.exceeded", `Raise --${option}.`, path);

const sha256 = (bytes, encoding = "hex") => crypto.createHash("sha256").update(bytes).digest(encoding);
const byBytes = (a, b) => Buffer.compare(Buffer.from(a), Buffer.from(b));
const nfc = (text) => text.normalize("NFC");
const isString = (value) => typeof value === "string";
const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);
const isBase64 = (value) => isString(value) && Buffer.from(value, "base64").toString("base64") === value;
const matches = (pattern) => (value) => isString(value) && pattern.test(value);
const arrayOf = (test) => (value) => Array.isArray(value) && value.every(test);
const optional = (test) => (value) => value === undefined || value === null || test(value);
const open = (fields) => (value) => isObject(value) && Object.entries(fields).every(([key, test]) => test(value[key]));
const closed = (fields) => (value) => open(fields)(value) && Object.keys(value).every((key) => Object.hasOwn(fields, key));
const ancestors = (path) => [...path.matchAll(/\//g)].map((slash) => path.slice(0, slash.index));
const hasBytes = (entry) => "fxl".includes(entry.kind);

// ---- Strict JSON (ENV-2)

function decodeManifest(bytes) {
  const shape = [...bytes.subarray(0, 4)].map((byte) => ({ 0: "0", 254: "E", 255: "F" })[byte] ?? "x").join("");
  if (/^(00|FE00|x000)/.test(shape)) {
    const read = shape[0] === "0" ? "readUInt32BE" : "readUInt32LE";
    const points = Array.from({ length: Math.ceil(bytes.length / 4) }, (_, i) => bytes[read](4 * i));
    if (points.some((point) => point >= 0xd800 && point <= 0xdfff)) throw new RangeError("A surrogate in UTF-32");
    return points.map((point) => String.fromCodePoint(point)).join("").replace(/^\ufeff/, "");
  }
  const encoding = /^(EF|0)/.test(shape) ? "utf-16be" : /^(FE|x0)/.test(shape) ? "utf-16le" : "utf-8";
  return new TextDecoder(encoding, { fatal: true }).decode(bytes);
}
const decodeUtf8 = (bytes) => new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes);

function parseJson(bytes, code, path, decode = decodeUtf8) {
  let text;
  try {
    JSON.parse((text = decode(bytes)));
  } catch (fault) {
    need(false, code, fault.message, path);
  }
  // The grammar is right, so the tokens are enough to find what JSON.parse lets pass.
  const scopes = [];
  const checked = text.replace(/("[^"\\]*(?:\\.[^"\\]*)*")\s*(:)?|[[\]{}]|-?\d[\d.eE+-]*/g, (token, string, colon) => {
    if (string) {
      const content = JSON.parse(string);
      need(content.isWellFormed(), code, "A lone surrogate.", path);
      need(!colon || !scopes.at(-1).has(content), code, `The key ${string} is there twice.`, path);
      if (colon) scopes.at(-1).add(content);
    } else if ("[{".includes(token)) within("max-json-depth", scopes.push(new Set()), path);
    else if ("]}".includes(token)) scopes.pop();
    else {
      need(Number.isFinite(Number(token)), code, "A number beyond the range of a double.", path);
      if (/\D/.test(token)) return "0.5"; // Only counts are ever read, and 3.0 must not pass for one (ENV-20).
    }
    return token;
  });
  return JSON.parse(checked);
}

function isRealTime(text) {
  return matches(/^(?!0000)\d{4}-.*:\d\dZ$/)(text) && new Date(text).toJSON() === text.replace("Z", ".000Z");
}

// ---- Trust (ENV-25, ENV-28)

const P256 = "ecdsa-sha2-nistp256";
const sshStrings = (...parts) => Buffer.concat(parts.flatMap((part) => [Buffer.of(0, 0, 0, part.length), Buffer.from(part)]));

// The eight points of small order have y = 0, y² = 1 or d·y⁴ + 2y² = 1, with d = -121665/121666.
function hasSmallOrder(point) {
  const y = BigInt("0x" + Buffer.from(point).reverse().toString("hex")) % 2n ** 255n;
  return (y * (y * y - 1n) * (121666n * (2n * y * y - 1n) - 121665n * y ** 4n)) % (2n ** 255n - 19n) === 0n;
}

// Gives null for a key of another type.
function describeKey(key) {
  const ed25519 = key.asymmetricKeyType === "ed25519";
  if (!ed25519 && key.asymmetricKeyDetails.namedCurve !== "prime256v1") return null;
  const jwk = key.export({ format: "jwk" });
  const [x, y] = [jwk.x, jwk.y ?? ""].map((text) => Buffer.from(text, "base64url"));
  usable(!ed25519 || !hasSmallOrder(x), "an Ed25519 key of small order");
  const wire = ed25519 ? sshStrings("ssh-ed25519", x) : sshStrings(P256, "nistp256", Buffer.concat([Buffer.of(4), x, y]));
  const id = "SHA256:" + sha256(wire, "base64").replace("=", "");
  return { key, wire, id, digest: ed25519 ? null : "sha256", after: -Infinity, before: Infinity };
}

function readSshKey(type, base64) {
  usable(isBase64(base64), "a key that is not base64");
  if (type !== "ssh-ed25519" && type !== P256) return null;
  const wire = Buffer.from(base64, "base64");
  const slice = (...range) => wire.subarray(...range).toString("base64url");
  const jwk = type === P256
    ? { kty: "EC", crv: "P-256", x: slice(-64, -32), y: slice(-32) }
    : { kty: "OKP", crv: "Ed25519", x: slice(-32) };
  const key = describeKey(crypto.createPublicKey({ key: jwk, format: "jwk" }));
  usable(key.wire.equals(wire), `a damaged ${type} key`);
  return key;
}

function readBound(text) {
  const [, year, month, day, hour = "00", minute = "00", second = "00", zone] =
    /^(\d{4})(\d\d)(\d\d)(?:(\d\d)(\d\d)(\d\d)?)?(Z?)$/.exec(text) ?? [];
  const time = `${year}-${month}-${day}T${hour}:${minute}:${second}`;
  usable(isRealTime(time + "Z"), `"${text}" is no time`);
  return Date.parse(time + zone) / 1000;
}

function admitsBundlekit(patterns) {
  const fits = (glob) => RegExp(`^${glob.replace(/[^\w*?]/g, "\\$&").replace(/\?/g, ".").replace(/\*+/g, ".*")}$`).test("bundlekit");
  return patterns.some(fits) && !patterns.some((pattern) => pattern[0] === "!" && fits(pattern.slice(1)));
}

function readOptions(text) {
  const pairs = (text.match(/(?:"[^"]*"|[^,])+/g) ?? []).map((option) => /^([^=]*)=?(.*)$/.exec(option.replaceAll('"', "")));
  const options = new Map(pairs.map(([, name, value]) => [name.toLowerCase(), value]));
  usable(options.size === pairs.length, "an option that is given twice");
  const terms = { counts: true };
  for (const [name, value] of options) {
    if (name === "valid-after") terms.after = readBound(value);
    else if (name === "valid-before") terms.before = readBound(value);
    else if (name === "namespaces") terms.counts &&= admitsBundlekit(value.split(",").map((each) => each.includes("!") ? each.trim() : each));
    else if (name === "cert-authority") terms.counts = false;
    else usable(false, `the unknown option ${name}`);
  }
  return terms;
}

function readKeyLine(line) {
  const words = line.match(/(?:"[^"]*"|\S)+/g) ?? [];
  const at = words.findIndex((word, i) => /^(ssh|ecdsa|sk)-/.test(word) && words[i + 1]?.startsWith("AAAA"));
  usable(at >= 0 && at <= 2, "a line that is no public key");
  const comment = words.slice(at + 2).join(" ");
  usable(!/\b(valid-after|valid-before|namespaces) ?=|\bcert-authority\b|@revoked\b/i.test(comment), "an option after the key");
  usable(!/(ssh|ecdsa)-\S+ AAAA/.test(comment), "a second key on one line");
  const name = words[0].replace(/^"|"$/g, "");
  usable(at === 0 || !/=|^(@|\/\/|;|--)|^(cert-authority|revoked)$|^![^,]*(,![^,]*)*$/i.test(name), `${name} where a name belongs`);
  return { ...readSshKey(words[at], words[at + 1]), ...readOptions(at === 2 ? words[1] : "") };
}

// In a certificate, the key's own fields follow the type and a nonce.
const uncertified = (line) => line.replace(/(?<!\S)(ssh-ed25519|ecdsa-sha2-nistp256)-cert-v01@openssh\.com\s+(\S+)/, (_, type, base64) => {
  const wire = Buffer.from(base64, "base64");
  const after = (at) => at + 4 + wire.readUInt32BE(at);
  const start = after(after(0));
  const fields = wire.subarray(start, type === P256 ? after(after(start)) : after(start));
  return `${type} ${Buffer.concat([Buffer.of(0, 0, 0, type.length), Buffer.from(type), fields]).toString("base64")}`;
});

// Gives `key` and `counts` for a usable key, and `revokes`, an id in lower case, for a revocation.
function readItem(item) {
  if (item.startsWith("-----BEGIN PUBLIC")) return { ...describeKey(crypto.createPublicKey(item)), counts: true };
  const [, revoked] = /^@revoked\s+(.*)/is.exec(item) ?? [];
  if (!revoked) return readKeyLine(item);
  const id = /^SHA256:[a-z\d+/]{43}(?!\S)/i.exec(revoked)?.[0] ?? readKeyLine(uncertified(revoked)).id ?? "a key of another type";
  return { revokes: id.toLowerCase() };
}

function readTrustFile(file) {
  try {
    const text = fs.readFileSync(file, "utf8").replace(/^\ufeff/, "").split(/\r\n?|\n/).map((line) => line.trim()).join("\n");
    const items = (text.match(/^-----BEGIN PUBLIC KEY-----$[^]*?^-----END PUBLIC KEY-----$|^[^#\n][^\n]*/gm) ?? []).map(readItem);
    const [keys, revocations] = [items.filter((item) => item.key && item.counts), items.filter((item) => item.revokes)];
    usable(keys.length || (items.length && revocations.length === items.length), "no usable key");
    return [...keys, ...revocations];
  } catch (fault) {
    throw new Error(`${file}: ${fault.message}`);
  }
}

// ---- The signatures (ENV-22 to ENV-25, ENV-27, ENV-29)

const isEitherBase64 = (value) => isBase64(value) || (matches(/^[\w=-]*$/)(value) && isBase64(value.replaceAll("-", "+").replaceAll("_", "/")));
const isDsse = open({
  payloadType: (type) => type === PAYLOAD_TYPE,
  payload: isEitherBase64,
  signatures: (all) => arrayOf(open({ sig: isEitherBase64, keyid: optional(isString) }))(all) && all.length <= 64,
});

function checkSignatures(bytes, payload, trust) {
  const dsse = parseJson(bytes, "signature.invalid", "PROVENANCE.sig");
  need(isDsse(dsse), "signature.invalid", "PROVENANCE.sig is no DSSE envelope.");
  need(dsse.signatures.length, "signature.missing", "PROVENANCE.sig holds no signature.");
  need(Buffer.from(dsse.payload, "base64").equals(payload), "signature.invalid", "PROVENANCE.json is not what was signed.");
  const keys = groupBy(trust.filter((item) => item.key), (key) => key.id);
  const isRevoked = (id) => id && trust.some((item) => item.revokes === id.toLowerCase());
  const message = Buffer.concat([Buffer.from(`DSSEv1 28 ${PAYLOAD_TYPE} ${payload.length} `), payload]);
  const now = Math.floor(Date.now() / 1000);
  const outcomes = new Set();
  for (const { sig, keyid } of dsse.signatures) {
    if (isRevoked(keyid)) outcomes.add("revoked");
    for (const [id, lines] of keys) {
      if (keyid?.startsWith("SHA256:") && keyid !== id) continue;
      if (!crypto.verify(lines[0].digest, message, lines[0].key, Buffer.from(sig, "base64"))) {
        if (keyid === id && !isRevoked(id)) outcomes.add("invalid");
      } else if (isRevoked(id)) outcomes.add("revoked");
      else outcomes.add(lines.some((line) => line.after <= now && now <= line.before) ? "good" : "expired");
    }
  }
  if (!outcomes.size && !keys.size) return report("note", "signature.unchecked", "No key is trusted, so anyone could have made this.");
  if (!outcomes.size) outcomes.add("untrusted");
  const severity = outcomes.delete("good") ? "warning" : "error";
  for (const outcome of outcomes) report(severity, `signature.${outcome}`, `A signature is ${outcome}.`);
  stopOnError();
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) groups.get(keyOf(item))?.push(item) ?? groups.set(keyOf(item), [item]);
  return groups;
}

// ---- The statement, the listing and the manifest (ENV-3 to ENV-11, ENV-19 to ENV-21)

const maybeString = optional(isString);
const notBlank = matches(/[^\p{White_Space}\x1c-\x1f]/u);
const RIGHTS = { uses: optional(arrayOf(isString)), exclusive: optional((value) => typeof value === "boolean") };
const absentOrStrings = (value) => value === undefined || arrayOf(isString)(value);
const isManifest = open({
  format: isString, id: matches(/^[A-Za-z0-9][\w.-]{0,199}$/), version: notBlank, producer: notBlank,
  source: open({ license: notBlank, name: maybeString, commit: maybeString, visibility: maybeString }),
  title: maybeString, review_policy: maybeString, contamination: maybeString, rights: optional(open(RIGHTS)),
  exclude: absentOrStrings, withheld: absentOrStrings, supersedes: optional(matches(/^sha256:[0-9a-f]{64}$/)),
});
const isSubject = open({ name: isString, digest: open({ sha256: matches(/^[0-9a-f]{64}$/) }) });
const isStatement = open({
  _type: (type) => type === "https://in-toto.io/Statement/v1",
  subject: (all) => arrayOf(isSubject)(all) && all.length === 1,
  predicateType: (type) => type === "urn:bundlekit:provenance:1",
  predicate: closed({
    format: isString, version: isString, producer: isString, review_policy: maybeString, contamination: maybeString,
    source: closed({ name: maybeString, commit: maybeString, license: isString }), rights: optional(closed(RIGHTS)),
    signed_at: isRealTime, files: Number.isInteger, bytes: Number.isInteger,
    volumes: optional(arrayOf(arrayOf(isString))), repo_tree_hash: maybeString,
  }),
});

function parseStatement(bytes) {
  const statement = parseJson(bytes, "provenance.malformed", "PROVENANCE.json");
  const otherVersion = matches(/^urn:bundlekit:provenance:(?!1$)/)(statement?.predicateType);
  need(!otherVersion, "provenance.unsupported-version", "The statement is of another version.");
  need(isStatement(statement), "provenance.malformed", "The statement's fields break ENV-19 or ENV-20.");
  return statement;
}

function parseListing(bytes, isPack) {
  const wellFormed = (condition, message) => need(condition, "provenance.malformed", message, "PROVENANCE.files");
  const [header, ...lines] = bytes.toString().split("\n");
  need(!/^bundlekit-files (?!1$)\d+$/.test(header), "provenance.unsupported-version", "The listing is of another version.");
  wellFormed(isUtf8(bytes) && header === "bundlekit-files 1" && lines.pop() === "", "The listing breaks ENV-8.");
  const entries = new Map();
  let previous = "";
  for (const line of lines) {
    const [, kind, size, digest, path] = /^([fxldwb]) (0|[1-9]\d{0,18}) ([0-9a-f]{64}) (.+)$/s.exec(line) ?? [];
    wellFormed(kind, `The line "${line}" breaks ENV-9.`);
    const entry = { kind, size: Number(size), digest, path };
    wellFormed(hasBytes(entry) || (size === "0" && (kind !== "d" || digest === sha256(""))), `${path} is a folder with bytes.`);
    wellFormed(kind !== "b" || isPack, `${path} is a task outside a pack.`);
    wellFormed(byBytes(previous, path) < 0, `${path} is out of order.`);
    wellFormed(![...ENVELOPE, "PROVENANCE.withheld"].includes(path.split("/")[0]), `${path} is in the envelope.`);
    entries.set((previous = path), entry);
  }
  return entries;
}

function parseManifest(bytes) {
  const manifest = parseJson(bytes, "layout.invalid", "manifest.json", decodeManifest);
  const unknown = isString(manifest?.format) && !["files/1", "predev-task/1", PACK].includes(manifest.format);
  need(!unknown, "provenance.unsupported-version", "The manifest's format is unknown.", "manifest.json");
  need(isManifest(manifest), "layout.invalid", "The manifest's fields break ENV-4.", "manifest.json");
  return manifest;
}

const totalSize = (entries) => entries.reduce((sum, entry) => sum + entry.size, 0);
const claims = (from) => [
  from.format, from.version, from.producer, from.review_policy, from.contamination, from.source.name,
  from.source.commit, from.source.license, Boolean(from.rights), from.rights?.uses, from.rights?.exclusive,
].map((value) => value ?? null);

function checkClaims({ subject, predicate }, manifest, listed) {
  const agree = (condition, what) => condition || error("provenance.mismatch", `The statement is wrong about ${what}.`);
  const files = [...listed.values()].filter(hasBytes);
  agree(subject[0].name === manifest.id && isDeepStrictEqual(claims(predicate), claims(manifest)), "the manifest");
  agree(predicate.files === files.length && predicate.bytes === totalSize(files), "the count or size of the files");
  agree(!predicate.volumes, "volumes, which only a pack has");
  agree(![...listed.values()].some((entry) => entry.kind === "w"), "withheld parts, of which the manifest has none");
}

// ---- Names, links and limits (ENV-13 to ENV-15, ENV-34)

const FORBIDDEN = /[\\\p{Cc}]/u;
const LITTER = [
  [/^\.DS_Store$/, /^0000000142756431/], [/^Thumbs\.db$/, /^d0cf11e0a1b11ae1/],
  [/^\._[^\\\p{Cc}]*\r?$/u, /^00051607/], [/^Icon\r$/, /^$/],
];

function checkEntries(entries) {
  within("max-entries", entries.size);
  const spellings = new Map();
  for (const { path, size, kind } of entries.values()) {
    const names = path.split("/");
    need(Buffer.byteLength(path) <= 1024 && names.length <= 64, "limit.exceeded", "The path is too long.", path);
    within("max-file-size", size, path);
    const badName = FORBIDDEN.test(path) || names.some((name) => ["", ".", ".."].includes(name));
    if (badName || kind === "special" || ancestors(path).some((above) => entries.has(above))) {
      error("archive.unsafe-path", "The entry breaks ENV-13.", path);
    }
    for (const spelling of [...ancestors(path), path]) {
      if ((spellings.get(nfc(spelling)) ?? spelling) !== spelling) error("archive.duplicate-entry", "Two names are equal in NFC.", spelling);
      spellings.set(nfc(spelling), spelling);
    }
  }
  within("max-total-size", totalSize([...entries.values()]));
}

// JavaScript has no case folding. Lower, upper, lower makes the same names equal, but for the dotless i.
const fold = (text) => nfc(nfc(text).replace(/[^ı]/gu, (letter) => letter.toLowerCase().toUpperCase().toLowerCase()));

// Gives the components of where the last link of `chain` leads, "loop" or "unsafe". A twin's entry in `targets` is null.
function resolveLink(chain, target, targets, known) {
  let at = chain.at(-1).split("/").slice(0, -1);
  for (const name of target.split("/").filter((name) => name !== "" && name !== ".")) {
    if (name === ".." ? at.pop() === undefined : at.push(name) > 1024) return "unsafe";
    const here = at.join("/");
    if (name === ".." || !targets.has(here)) continue;
    if (chain.includes(here)) return "loop";
    if (chain.length === 64 || targets.get(here) === null) return "unsafe";
    const place = `${chain.length} ${here}`; // A link that fits at one depth may not at another.
    const end = known.get(place) ?? resolveLink([...chain, here], targets.get(here), targets, known);
    if (isString(end)) return end;
    known.set(place, end);
    at = [...end];
  }
  return at;
}

function unsafeLinks(entries) {
  const links = [...entries.values()].filter((entry) => entry.target);
  const unsafe = new Set(links.filter(({ target }) =>
    !isUtf8(target) || target.length > 1024 || FORBIDDEN.test(target) || /^(\/|[A-Za-z]:)/.test(target)));
  for (const spell of [String, fold]) {
    const spelled = links.map((link) => [spell(link.path), spell(String(link.target)), link]);
    const [targets, known] = [new Map(), new Map()];
    for (const [path, target] of spelled) targets.set(path, targets.has(path) && targets.get(path) !== target ? null : target);
    for (const [path, target, link] of spelled) if (resolveLink([path], target, targets, known) === "unsafe") unsafe.add(link);
  }
  return [...unsafe].map((link) => link.path);
}

// ---- The folder against the listing (ENV-31, ENV-32)

function* blocks(entry) {
  if (entry.kind === "l") return yield entry.target;
  const file = fs.openSync(entry.location, fs.constants.O_RDONLY | fs.constants.O_NOFOLLOW);
  try {
    const block = Buffer.alloc(Math.min(entry.size + 1, 1 << 20));
    for (let count; (count = fs.readSync(file, block)); ) yield block.subarray(0, count);
  } finally {
    fs.closeSync(file);
  }
}

function digestOf(entry, hash = crypto.createHash("sha256")) {
  for (const block of blocks(entry)) hash.update(block);
  return hash.digest().toString("hex");
}

function isLitter(entry) {
  const row = LITTER.find(([name]) => name.test(entry.path.split("/").at(-1)));
  if (!row || !"fx".includes(entry.kind)) return false;
  const [first = Buffer.of()] = blocks(entry);
  return row[1].test(first.toString("hex", 0, 8));
}

// Adds the entries below a folder to `found`, and tells whether there were any. `listed` has NFC paths.
function scan(folder, prefix, listed, found) {
  const before = found.size;
  need(prefix.split("/").length <= 66, "limit.exceeded", "The path is too long.", prefix);
  for (const name of fs.readdirSync(folder, "buffer")) {
    const [path, location] = [prefix + name, Buffer.concat([folder, Buffer.from("/"), name])];
    if (ENVELOPE.includes(path)) continue;
    const stat = fs.lstatSync(location);
    const entry = { path, location, kind: "special", size: 0 };
    if (!isUtf8(name)) error("archive.unsafe-path", "The name is not UTF-8.", path);
    else if (stat.isFile()) Object.assign(entry, { kind: stat.mode & 0o100 ? "x" : "f", size: stat.size });
    else if (stat.isSymbolicLink()) Object.assign(entry, { kind: "l", size: stat.size, target: fs.readlinkSync(location, "buffer") });
    else if (stat.isDirectory()) {
      const ignored = path === "PROVENANCE.withheld" || (path.split("/").includes("__MACOSX") && !listed.has(nfc(path)));
      if (scan(location, path + "/", listed, found) || ignored) continue;
      entry.kind = "d";
    }
    if (!listed.has(nfc(path)) && isLitter(entry)) report("warning", "tree.litter", "Litter that was not signed.", path);
    else found.set(path, entry);
  }
  return found.size > before;
}

// Gives each listed entry that is intact the entry on disk, as `actual`, and a link its `target`.
function compare(listed, found) {
  const extras = new Map([...found.values()].map((entry) => [nfc(entry.path), entry]));
  const fullFolders = new Set([...extras.keys()].flatMap(ancestors));
  for (const entry of listed.values()) {
    const { path, kind } = entry;
    const actual = extras.get(nfc(path)) ?? (kind === "d" && fullFolders.has(nfc(path)) ? { path, kind: "d" } : null);
    extras.delete(nfc(path));
    for (const above of ancestors(nfc(path))) if (extras.get(above)?.kind === "d") extras.delete(above);
    if (!actual) {
      if (kind === "d") report("warning", "tree.folder-lost", "The empty folder is absent.", path);
      else error("tree.file-missing", "The entry is absent.", path);
      continue;
    }
    if (actual.path !== path) report("warning", "tree.name-normalized", "The name is spelled otherwise.", path);
    const sameKind = actual.kind.replace("x", "f") === kind.replace("x", "f");
    if (!sameKind || (kind !== "d" && (actual.size !== entry.size || digestOf(actual) !== entry.digest))) {
      error("tree.file-modified", "The entry is not as signed.", path);
      continue;
    }
    if (actual.kind !== kind) report("warning", "tree.mode-changed", "The exec bit has changed.", path);
    Object.assign(entry, { actual, target: actual.target });
  }
  for (const { path } of extras.values()) error("tree.file-unexpected", "The entry was not signed.", path);
}

// ---- The file-tree hash (ENV-18). Node has no BLAKE3.

const IV = [0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19];
const PERMUTATION = [2, 6, 3, 10, 7, 0, 4, 13, 1, 11, 12, 5, 9, 14, 15, 8];
const LANES = [[0, 4, 8, 12], [1, 5, 9, 13], [2, 6, 10, 14], [3, 7, 11, 15], [0, 5, 10, 15], [1, 6, 11, 12], [2, 7, 8, 13], [3, 4, 9, 14]];
const [CHUNK_START, CHUNK_END, PARENT, ROOT] = [1, 2, 4, 8];
const rotate = (word, by) => (word >>> by) | (word << (32 - by));

function compress(chain, words, counter, length, flags) {
  const v = Int32Array.of(...chain, ...IV.slice(0, 4), counter, counter / 2 ** 32, length, flags);
  for (let round = 0; round < 7; round++, words = PERMUTATION.map((i) => words[i])) {
    for (let i = 0; i < 16; i++) {
      const [a, b, c, d] = LANES[i >> 1];
      v[a] += v[b] + words[i];
      v[d] = rotate(v[d] ^ v[a], i % 2 ? 8 : 16);
      v[c] += v[d];
      v[b] = rotate(v[b] ^ v[c], i % 2 ? 7 : 12);
    }
  }
  return IV.map((_, i) => v[i] ^ v[i + 8]);
}

class Blake3 {
  pending = Buffer.of(); // The last chunk waits here, since it may be the root.
  subtrees = [];
  count = 0;

  chunk(bytes, root) {
    let chain = IV;
    for (let at = 0; at === 0 || at < bytes.length; at += 64) {
      const block = Buffer.alloc(64);
      const length = bytes.copy(block, 0, at);
      const flags = (at ? 0 : CHUNK_START) | (at + 64 >= bytes.length ? CHUNK_END | root : 0);
      chain = compress(chain, PERMUTATION.map((_, i) => block.readInt32LE(4 * i)), this.count, length, flags);
    }
    return chain;
  }

  update(bytes) {
    for (this.pending = Buffer.concat([this.pending, bytes]); this.pending.length > 1024; this.pending = this.pending.subarray(1024)) {
      let chain = this.chunk(this.pending.subarray(0, 1024), 0);
      for (let n = ++this.count; n % 2 === 0; n /= 2) chain = compress(IV, [...this.subtrees.pop(), ...chain], 0, 64, PARENT);
      this.subtrees.push(chain);
    }
    return this;
  }

  digest() {
    const join = (right, left, i) => compress(IV, [...left, ...right], 0, 64, i ? PARENT : PARENT | ROOT);
    const bytes = Buffer.alloc(32);
    this.subtrees.reduceRight(join, this.chunk(this.pending, this.count ? 0 : ROOT)).forEach((word, i) => bytes.writeInt32LE(word, 4 * i));
    return bytes;
  }
}

function treeHash(entries, depth) {
  const hash = new Blake3().update(Buffer.from("bundlekit-tree 1\n"));
  const children = groupBy(entries, (entry) => nfc(entry.path.split("/")[depth]));
  for (const [name, below] of [...children].sort(([a], [b]) => byBytes(a, b))) {
    const letter = below[0].path.split("/").length > depth + 1 ? "d" : below[0].kind.replace("x", "f");
    const digest = letter === "d" ? treeHash(below, depth + 1) : digestOf(below[0].actual, new Blake3());
    hash.update(Buffer.concat([Buffer.from(letter), Buffer.from(digest, "hex"), Buffer.from(name + "\0")]));
  }
  return hash.digest().toString("hex");
}

function checkRepo(claimed, listed) {
  const repo = [...listed.values()].filter((entry) => hasBytes(entry) && entry.path.startsWith(REPO));
  if (!repo.every((entry) => entry.actual)) return; // ENV-31 has reported why the hash cannot be had.
  const actual = repo.length ? "blake3:" + treeHash(repo, 3) : null;
  if (actual !== (claimed ?? null)) error("provenance.mismatch", "The statement is wrong about the repo's file-tree hash.");
}

// ---- The steps, in the order of ENV-30

function readDocument(root, name, absent) {
  const stat = fs.lstatSync(`${root}/${name}`, { throwIfNoEntry: false });
  need(stat?.isFile(), absent, `${name} is absent, or is no regular file.`, name);
  within(name === "PROVENANCE.files" ? "max-listing-size" : "max-document-size", stat.size, name);
  return fs.readFileSync(`${root}/${name}`);
}

function verify(root, trust) {
  const [listing, payload, signatures] = ENVELOPE.map((name) =>
    readDocument(root, name, name === "PROVENANCE.sig" ? "signature.missing" : "provenance.missing"));
  checkSignatures(signatures, payload, trust);
  const statement = parseStatement(payload);
  need(sha256(listing) === statement.subject[0].digest.sha256, "provenance.mismatch", "The listing is not the signed one.");
  const listed = parseListing(listing, statement.predicate.format === PACK);
  checkEntries(listed);
  stopOnError();

  const found = new Map();
  scan(Buffer.from(root), "", new Set([...listed.keys()].map(nfc)), found);
  checkEntries(found);
  compare(listed, found);
  for (const link of new Set([found, listed].flatMap(unsafeLinks))) error("archive.unsafe-path", "The link breaks ENV-14.", link);
  checkRepo(statement.predicate.repo_tree_hash, listed);
  need(["f", "x"].includes(listed.get("manifest.json")?.kind), "layout.missing", "No manifest is listed.", "manifest.json");
  if (listed.get("manifest.json").actual) {
    const manifest = parseManifest(readDocument(root, "manifest.json", "layout.missing"));
    usable(manifest.format !== PACK && !manifest.withheld?.length, "packs and withheld parts are not supported");
    checkClaims(statement, manifest, listed);
  }
}

function main() {
  const flag = { type: "boolean" };
  const options = { trust: { type: "string", multiple: true }, "integrity-only": flag, strict: flag, json: flag };
  for (const name in limits) options[name] = { type: "string" };
  const { values, positionals } = parseArgs({ options, allowPositionals: true });
  const [operation, root, ...rest] = positionals;
  usable(operation === "verify" && root && !rest.length && values["integrity-only"], "expected: verify FOLDER --integrity-only");
  usable(fs.statSync(root).isDirectory(), `${root} is no folder`);
  for (const name in limits) {
    usable(/^\d+$/.test(values[name] ?? "0"), `--${name} takes a decimal number`);
    limits[name] = Number(values[name] ?? limits[name]);
  }
  try {
    verify(root, (values.trust ?? []).flatMap(readTrustFile));
  } catch (fault) {
    if (!(fault instanceof Stop)) throw fault;
  }
  const unchecked = findings.some((finding) => finding.code === "signature.unchecked");
  const verdict = has("error") || (values.strict && has("warning")) ? "fail" : unchecked ? "incomplete" : "pass";
  console.log(JSON.stringify({ verdict, findings }));
  return { pass: 0, fail: 1, incomplete: 3 }[verdict];
}

try {
  process.exitCode = main();
} catch (fault) {
  console.error(`verifier.js: ${fault.message}`); // Wrong usage or unreadable input: there is no verdict.
  process.exitCode = 2;
}
