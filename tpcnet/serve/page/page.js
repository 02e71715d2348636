const byId = (id) => document.getElementById(id);
const SHOWN_BY_BROWSERS = ["image/jpeg", "image/png", "image/webp", "image/avif", "image/bmp"];

let photo;
let current = new AbortController();

function post(file, query, signal) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest(); // fetch cannot report an upload's progress
    const form = new FormData();
    form.append("file", file);
    request.open("POST", `enhance?${new URLSearchParams(query)}`);
    request.responseType = "blob";
    const token = encodeURI(byId("token").value.trim());
    if (token) request.setRequestHeader("Authorization", `Bearer ${token}`);
    request.upload.onprogress = ({ loaded, total }) => {
      if (loaded < total) byId("progress").value = loaded / total;
      else byId("progress").removeAttribute("value");
    };
    request.onerror = () => reject(new Error("the server cannot be reached; is it running?"));
    request.onload = async () => {
      byId("sign-in").hidden = request.status !== 401;
      if (request.status === 200) return resolve(request);
      if (request.status === 401) return reject(new Error("this server needs its token"));
      const answer = await new Response(request.response).json().catch(() => ({}));
      reject(new Error(answer.detail ?? `the server answered ${request.status}`));
    };
    signal.addEventListener("abort", () => request.abort());
    request.send(form);
  });
}

function point(element, attribute, blob) {
  URL.revokeObjectURL(element[attribute]);
  element[attribute] = URL.createObjectURL(blob);
}

async function enhance() {
  current.abort();
  const { signal } = (current = new AbortController());
  const file = photo;
  const strength = byId("strength").value;
  byId("error").hidden = true;
  byId("progress").hidden = false;
  byId("status").textContent = `Enhancing ${file.name}…`;
  try {
    const answer = await post(file, { strength }, signal);
    const result = answer.response;
    // Strength 0 only converts, which gives a preview of formats that browsers do not show.
    const preview = async (blob) =>
      (await post(blob, { strength: 0, format: "webp" }, signal)).response;
    const shown = SHOWN_BY_BROWSERS.includes(result.type);
    const misleads = answer.getResponseHeader("TPCNet-Needs-Preview");
    const before = shown && !misleads ? file : await preview(file);
    const after = shown ? result : await preview(result);
    const note = decodeURIComponent(answer.getResponseHeader("TPCNet-Note") ?? "");
    point(byId("before"), "src", before);
    point(byId("after"), "src", after);
    point(byId("download"), "href", result);
    const suffix = result.type.replace("image/", "").replace("jpeg", "jpg");
    byId("download").download = `${file.name.replace(/\.[^.]*$/, "")}-enhanced.${suffix}`;
    byId("status").textContent = `${file.name}, at strength ${strength}${note && `: ${note}`}`;
    byId("result").hidden = false;
  } catch (error) {
    if (signal.aborted) return;
    byId("status").textContent = "";
    byId("error").textContent = `${file.name}: ${error.message}`;
    byId("error").hidden = false;
    byId("result").hidden = true;
    if (!byId("sign-in").hidden) byId("token").focus();
  }
  byId("progress").hidden = true;
}

function choose(files) {
  if (!files.length) return;
  photo = files[0];
  enhance();
}

byId("file").addEventListener("change", ({ target }) => {
  choose(target.files);
  target.value = ""; // so that the same file can be chosen again
});
for (const name of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(name, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", name === "dragover");
    if (name === "drop") choose(event.dataTransfer.files);
  });
}
byId("split").addEventListener("input", ({ target }) => {
  byId("compare").style.setProperty("--split", `${target.value}%`);
});
byId("strength").addEventListener("input", ({ target }) => {
  byId("strength-value").value = Number(target.value).toFixed(1);
});
let settling; // an arrow key changes the value at each press
byId("strength").addEventListener("change", () => {
  clearTimeout(settling);
  settling = setTimeout(enhance, 250);
});
byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  enhance();
});
