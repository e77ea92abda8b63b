// The server holds the masks and draws them. This page turns gestures into actions, and shows each answer.

const $ = (id) => document.getElementById(id);
const canvas = $("picture");
const context = canvas.getContext("2d");
const SHORTEST_DRAG = 5; // Screen pixels. Anything shorter is a click.
const PREPARE_AFTER_MS = 300; // Frames that are only passed through are not encoded.

let state = null; // the server's latest answer
let picture = null;
let chosen = null; // the chosen object's number, or null for a new one
let wantedFrame = 0;
let gesture = null;
let queue = Promise.resolve();
let waiting = 0;
let prepareTimer = null;

async function post(route, body) {
  const response = await fetch(route, { method: "POST", body: JSON.stringify(body) }).catch(() => {
    throw new Error("evseg has stopped. All that was shown as saved is on disk.");
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

// Steps run in order, so each one sees the object that the one before it made.
function enqueue(step) {
  waiting += 1;
  document.body.ariaBusy = "true";
  queue = queue
    .then(step)
    .catch((error) => ($("error").textContent = error.message))
    .finally(() => {
      waiting -= 1;
      document.body.ariaBusy = String(waiting > 0);
      if (!waiting && state) wantedFrame = state.frame;
      draw();
    });
}

async function send(action) {
  const answer = await post("act", { frame: state?.frame, number: chosen, ...action });
  const image = new Image();
  image.src = answer.picture;
  await image.decode();
  if (answer.frame !== state?.frame) prepareSoon(answer);
  [state, picture] = [answer, image];
  if (action.number !== 0) chosen = answer.number;
  $("error").textContent = "";
  render();
}

const act = (action) => enqueue(() => send(action));

function prepareSoon({ frame, locked }) {
  clearTimeout(prepareTimer);
  if (locked) return;
  // A fault here shows when the frame is used.
  prepareTimer = setTimeout(() => post("prepare", { do: "show", frame }).catch(() => {}), PREPARE_AFTER_MS);
}

// A held key asks for frames faster than they come, so those that are overtaken are skipped.
function goTo(frame) {
  if (frame === undefined) return;
  const wanted = (wantedFrame = Math.max(0, Math.min(frame, state.frames - 1)));
  enqueue(() => wanted === wantedFrame && send({ do: "show", frame: wanted }));
}

function choose(number) {
  enqueue(() => {
    chosen = number;
    render();
  });
}

function describe() {
  if (state.locked) return "its masks were made elsewhere, and stay as they are";
  if (state.source === state.frame) return "saved";
  return state.source === null ? "no masks yet" : `masks carried from frame ${state.source}`;
}

function render() {
  const object = state.objects.find(({ number }) => number === chosen);
  $("title").textContent = state.title;
  $("status").textContent = `Frame ${state.frame} of 0 to ${state.frames - 1}: ${describe()}`;
  Object.assign($("time"), { max: state.frames - 1, value: state.frame });
  $("annotated").replaceChildren(...state.annotated.map((frame) => new Option("", frame)));
  $("objects").replaceChildren(...state.objects.map(objectButton));
  if (document.activeElement !== $("name")) $("name").value = object?.name ?? "";
  $("name").disabled = !object;
  $("remove").disabled = state.locked || !object?.present;
  $("accept").disabled = state.locked || [null, state.frame].includes(state.source);
  $("undo").disabled = !state.canUndo;
  [canvas.width, canvas.height] = [picture.width, picture.height];
  document.body.style.setProperty("--aspect", picture.width / picture.height);
}

function objectButton({ number, name, colour, present }) {
  const button = document.createElement("button");
  Object.assign(button, { textContent: name, className: present ? "" : "absent" });
  button.ariaPressed = String(number === chosen);
  button.style.setProperty("--colour", `rgb(${colour})`);
  button.onclick = () => choose(number);
  return button;
}

function draw() {
  if (!picture) return;
  context.drawImage(picture, 0, 0);
  if (!gesture) return;
  const [left, top, right, bottom] = boxOf(gesture);
  context.strokeStyle = "#ffffffb0";
  context.lineCap = context.lineJoin = "round";
  context.lineWidth = $("select").checked ? Math.max(1, canvas.width / 400) : 2 * $("radius").value;
  context.beginPath();
  if ($("select").checked) context.rect(left, top, right - left, bottom - top);
  else for (const [x, y] of [gesture[0], ...gesture]) context.lineTo(x, y);
  context.stroke();
}

function placeOf(event) {
  const { left, top, width, height } = canvas.getBoundingClientRect();
  const inside = (share) => Math.max(0, Math.min(share, 1));
  return [
    inside((event.clientX - left) / width) * canvas.width,
    inside((event.clientY - top) / height) * canvas.height,
  ];
}

function boxOf(path) {
  const [[x0, y0], [x1, y1]] = [path[0], path.at(-1)];
  return [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)];
}

// A box makes a new object, unless the chosen one is missing from this frame or is to be outlined anew.
function sendBox(box, anew) {
  const missing = state.objects.some(({ number, present }) => number === chosen && !present);
  return send({ do: "propose", box, number: anew || missing ? chosen : null });
}

canvas.onpointerdown = (event) => {
  document.activeElement.blur();
  canvas.setPointerCapture(event.pointerId);
  gesture = state && [placeOf(event)];
  draw();
};
canvas.onpointermove = (event) => {
  gesture?.push(placeOf(event));
  if (gesture) draw();
};
canvas.onpointerup = (event) => {
  if (!gesture) return;
  const path = [...gesture, placeOf(event)];
  const box = boxOf(path);
  const dragged = (Math.hypot(box[2] - box[0], box[3] - box[1]) * canvas.clientWidth) / canvas.width;
  const stroke = { do: "paint", stroke: path, radius: Number($("radius").value) };
  gesture = null;
  if ($("brush").checked) act(stroke);
  else if ($("eraser").checked) act({ ...stroke, number: 0 });
  else if (dragged >= SHORTEST_DRAG) enqueue(() => sendBox(box, event.shiftKey));
  else act({ do: "propose", point: [...path[0], event.shiftKey || event.button === 2 ? 0 : 1] });
};
canvas.onpointercancel = () => {
  gesture = null;
  draw();
};
canvas.oncontextmenu = (event) => event.preventDefault();

$("time").oninput = () => goTo(Number($("time").value));
$("name").onchange = () => act({ do: "rename", name: $("name").value });
$("new").onclick = () => choose(null);
$("remove").onclick = () => act({ do: "remove" });
$("accept").onclick = () => act({ do: "accept" });
$("undo").onclick = () => act({ do: "undo" });
$("suggest").onclick = () => act({ do: "show", frame: null });
$("finish").onclick = () =>
  enqueue(async () => {
    clearTimeout(prepareTimer);
    await post("finish", {});
    document.querySelector("main").inert = true;
    $("status").textContent = "All is saved. You can close this page.";
    state = null;
  });

const CLICKS = { s: "select", b: "brush", e: "eraser", n: "new", Escape: "new", w: "suggest", Delete: "remove", Backspace: "remove", Enter: "accept" };

document.onkeydown = (event) => {
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const step = event.shiftKey ? 10 : 1;
  if (event.target === $("name")) {
    if (key === "Enter" || key === "Escape") $("name").blur();
    return;
  }
  // A button that was reached by Tab keeps its own Enter.
  if (!state || event.altKey || (key === "Enter" && event.target.matches("button:focus-visible"))) return;
  if (event.ctrlKey || event.metaKey) {
    if (key !== "z") return;
    $("undo").click();
  } else if (key === "ArrowLeft") goTo(wantedFrame - step);
  else if (key === "ArrowRight") goTo(wantedFrame + step);
  else if (key === "ArrowUp") goTo(state.annotated.findLast((frame) => frame < wantedFrame));
  else if (key === "ArrowDown") goTo(state.annotated.find((frame) => frame > wantedFrame));
  else if (key === "r") {
    $("name").focus();
    $("name").select();
  } else if (key in CLICKS) $(CLICKS[key]).click();
  else return;
  event.preventDefault();
};

act({ do: "show" });
