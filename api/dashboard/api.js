// The REST API, with the token that this browser has saved.

const TOKEN_KEY = "knowlab-token";

export const session = {
  user: null,
  token: () => localStorage.getItem(TOKEN_KEY),
  save: (token) => localStorage.setItem(TOKEN_KEY, token),
  forget() {
    localStorage.removeItem(TOKEN_KEY);
    session.user = null;
  },
  mayChange: ({ owner }) => session.user.is_admin || session.user.name === owner,
};

export function queryOf(params) {
  const pairs = Object.entries(params).flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  return new URLSearchParams(pairs.filter(([, value]) => value != null && value !== "")).toString();
}

export async function request(path, { params = {}, headers, ...options } = {}) {
  const response = await fetch(`../v1${path}?${queryOf(params)}`, {
    headers: { Authorization: `Bearer ${session.token()}`, ...headers },
    ...options,
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({ detail: `The service answered ${response.status}` }));
  throw Object.assign(new Error(problem.detail), { status: response.status, faults: problem.errors });
}

export const get = async (path, params) => (await request(path, { params })).json();
export const post = async (path, options) => (await request(path, { method: "POST", ...options })).json();

// A link can't carry the token, so the file comes through a blob.
export async function download(path, name, params) {
  const url = URL.createObjectURL(await (await request(path, { params })).blob());
  Object.assign(document.createElement("a"), { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}
