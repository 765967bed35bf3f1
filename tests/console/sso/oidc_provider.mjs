// npm's oidc-provider, requiring PKCE. Arguments: the issuer, and the client as JSON. Any login name is an account.
import Provider from "oidc-provider";

const [issuer, client] = process.argv.slice(2);
const groups = { ann: ["platform"] };

new Provider(issuer, {
  clients: [JSON.parse(client)],
  pkce: { required: () => true },
  claims: { profile: ["preferred_username"], email: ["email"], groups: ["groups"] },
  cookies: { keys: ["only for tests"] },
  findAccount: (_context, name) => ({
    accountId: name,
    claims: () => ({ sub: name, preferred_username: name, groups: groups[name] ?? [] }),
  }),
}).listen(new URL(issuer).port, "127.0.0.1");
