#include "client/web/open/page.h"

static const char head[] =
    "<!doctype html>\n"
    "<html lang='en'>\n"
    "<meta charset='utf-8'>\n"
    "<link rel='icon' href='data:,'>\n"
    "<style>\n"
    "  body { margin: 0; height: 100vh; display: flex; flex-direction: column; }\n"
    "  header { padding: 12px; font: 15px sans-serif; background: #fff3c4; color: #222; }\n"
    "  iframe { flex: 1; border: 0; }\n"
    "</style>\n";

static const char body[] =
    "<header><span role='status'></span> <button hidden>Try a new tab</button></header>\n"
    "<iframe title='Perfetto UI' allow='clipboard-write; fullscreen'></iframe>\n";

/* The UI drops what is posted before it is ready, and shows that it is by answering PING. The
 * button is for a UI that does not run in a frame, as where third-party storage is blocked. */
static const char script[] =
    "<script type='module'>\n"
    "const find = selector => document.querySelector(selector);\n"
    "const show = text => find('span').textContent = text;\n"
    "const ui = new URL(document.body.dataset.ui);\n"
    "ui.hash ||= '#!/';\n"
    "find('iframe').src = ui;\n"
    "let viewer = find('iframe').contentWindow;\n"
    "find('button').onclick = () => viewer = window.open(ui) ?? viewer;\n"
    "\n"
    "async function fetchTrace() {\n"
    "  show('Fetching the trace from profctl.');\n"
    "  const response = await fetch('" PAGE_TRACE "');\n"
    "  if (!response.ok) throw new Error(await response.text());\n"
    "  return response.arrayBuffer();\n"
    "}\n"
    "\n"
    "function waitForViewer() {\n"
    "  show(`Waiting for the Perfetto UI at ${ui.origin}. If this browser cannot ` +\n"
    "       'reach it, run profctl open again with --ui and another address.');\n"
    "  find('button').hidden = false;\n"
    "  const pinging = setInterval(() => viewer.postMessage('PING', '*'), 100);\n"
    "  return new Promise(resolve => addEventListener('message', event => {\n"
    "    if (event.source !== viewer || event.data !== 'PONG') return;\n"
    "    if (event.origin !== ui.origin)\n"
    "      return show(`${ui.origin} led to ${event.origin}. If you trust that ` +\n"
    "                  'with the trace, run profctl open again and name it with --ui.');\n"
    "    clearInterval(pinging);\n"
    "    resolve();\n"
    "  }));\n"
    "}\n"
    "\n"
    "async function handOver() {\n"
    "  const buffer = await fetchTrace();\n"
    "  await waitForViewer();\n"
    "  const perfetto = {buffer, title: document.title, fileName: '" PAGE_TRACE "'};\n"
    "  viewer.postMessage({perfetto}, ui.origin, [buffer]);\n"
    "  find('header').hidden = true;\n"
    "  viewer.focus();\n"
    "  fetch('" PAGE_RECEIPT "', {method: 'POST', keepalive: true});\n"
    "}\n"
    "\n"
    "handOver().catch(error => show(`The trace did not arrive: ${error.message}. Check ` +\n"
    "  'that profctl open and any ssh -L still run, and reload; or try a shorter window.'));\n"
    "</script>\n";

static void append_escaped(struct buffer *page, const char *text)
{
    for (; *text; text++) {
        if (strchr("<>&\"'", *text))
            buffer_printf(page, "&#%d;", *text);
        else
            buffer_append_byte(page, *text);
    }
}

void page_write(struct buffer *page, const char *ui, const char *title)
{
    buffer_printf(page, "%s<title>", head);
    append_escaped(page, title);
    buffer_append_string(page, " - profd</title>\n<body data-ui='");
    append_escaped(page, ui);
    buffer_printf(page, "'>\n%s%s", body, script);
}
