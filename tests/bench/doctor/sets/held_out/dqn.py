"""Q-learning from a replay buffer, with a thread that writes a status file."""

import argparse
import copy
import json
import threading
import time
from pathlib import Path

import torch
from torch import nn


class StatusReporter(threading.Thread):
    def __init__(self, busy_wait):
        super().__init__(daemon=True)
        self.busy_wait = busy_wait
        self.status = {}

    def wait_until(self, deadline):
        while time.monotonic() < deadline:  # planted: h-spinning-reporter
            if not self.busy_wait:  # planted: h-spinning-reporter
                time.sleep(0.1)

    def run(self):
        while True:
            self.wait_until(time.monotonic() + 1)
            Path("status.json").write_text(json.dumps(self.status))


class Agent:
    def __init__(self):
        self.q = nn.Sequential(
            nn.Linear(32, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 4)
        )
        self.target = copy.deepcopy(self.q)
        self.optimizer = torch.optim.Adam(self.q.parameters(), 1e-4)
        self.replay = torch.randn(20000, 32)

    def learn(self):
        at = torch.randint(len(self.replay) - 1, (384,))
        state, following = self.replay[at], self.replay[at + 1]
        with torch.no_grad():
            goal = state[:, 0] + 0.99 * self.target(following).amax(1)
        loss = nn.functional.smooth_l1_loss(self.q(state)[:, 0], goal)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss.item()


if __name__ == "__main__":
    p = argparse.ArgumentParser()
    p.add_argument("--updates", type=int, default=300)
    p.add_argument("--reporter-after", type=int, default=0)
    p.add_argument("--precise-timer", action="store_true")
    flags = p.parse_args()
    agent, reporter = Agent(), StatusReporter(flags.precise_timer)
    start = time.time()
    for update in range(flags.updates):
        if update == flags.reporter_after:
            reporter.start()
        reporter.status = {"update": update, "td_error": agent.learn()}
        if update % 50 == 0:
            agent.target.load_state_dict(agent.q.state_dict())
            print(reporter.status, flush=True)
    print(f"took {time.time() - start:.1f} s")
