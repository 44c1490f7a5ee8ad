"""A mock of IoT-LAB's REST service on the loopback interface, with a bench as its one kind of node."""

import base64
import email
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NODE = "m3-7.grenoble.iot-lab.info"
OTHERS = 100  # an experiment of the same account, which must be left alone


class Testbed:
    """`faults` maps "METHOD path" patterns to functions that get the true answer and give another."""

    __test__ = False

    def __init__(self, bench):
        self.bench = bench
        self.experiments = {
            OTHERS: {"id": OTHERS, "name": "mine", "state": "Running", "node": "m3-1.lille.iot-lab.info"}
        }
        self.first_state, self.architecture = "Running", "m3:at86rf231"
        self.requests, self.faults = [], {}
        testbed = self

        class Handler(BaseHTTPRequestHandler):
            def respond(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, answer = testbed.answer(
                    f"{self.command} {self.path.removeprefix('/')}", self.headers, body
                )
                content = json.dumps(answer).encode()
                self.send_response(status)
                self.send_header("Content-Length", str(len(content)))
                self.end_headers()
                self.wfile.write(content)

            do_GET = do_POST = do_DELETE = respond

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def attach(self, project):
        project.write("home/.iotlabrc", "alice:" + base64.b64encode(b"secret").decode())
        url = f"http://127.0.0.1:{self._server.server_port}/"
        project.env.update(HOME=str(project / "home"), IOTLAB_API_URL=url, no_proxy="127.0.0.1")
        port = self.bench.port
        project.wrap_tool("ssh", f'echo "$@" >>"$HOME/ssh"\ncat {port} & cat >{port}')

    def active(self):
        return {number for number, each in self.experiments.items() if each["state"] != "Stopped"}

    def answer(self, request, headers, body):
        self.requests.append(request)
        if headers["Authorization"] != "Basic " + base64.b64encode(b"alice:secret").decode():
            return 401, "who?"
        message = email.message_from_bytes(f"Content-Type: {headers['Content-Type']}\n\n".encode() + body)
        files = {part.get_filename(): part.get_payload(decode=True) for part in message.walk()}
        answer = 200, self._obey(request, files)
        for pattern, fault in self.faults.items():
            answer = fault(answer) if re.fullmatch(pattern, request) else answer
        return answer

    def _obey(self, request, files):
        if request == "POST experiments":
            number, submitted = max(self.experiments) + 1, json.loads(files["new_exp.json"])
            self.experiments[number] = {**submitted, "id": number, "state": self.first_state, "node": NODE}
            return {"id": number}
        if states := re.match(r"GET experiments\?state=([\w,]+)", request):
            return {"items": [each for each in self.experiments.values() if each["state"] in states[1]]}
        method, number, rest = re.fullmatch(r"(\w+) experiments/(\d+)/?(.*)", request).groups()
        experiment = self.experiments[int(number)]
        if method == "DELETE":
            experiment["state"] = "Stopped"
        elif rest == "nodes":
            return {"items": [{"network_address": experiment["node"], "archi": self.architecture}]}
        elif rest == "nodes/flash":
            self.bench.flash(next(content for name, content in files.items() if str(name).endswith(".elf")))
        elif rest == "nodes/reset":
            self.bench.reset()
        return {"0": [experiment["node"]]} if rest else experiment

    def close(self):
        self._server.shutdown()
        self._server.server_close()
