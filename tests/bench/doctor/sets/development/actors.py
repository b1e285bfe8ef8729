"""A learner that a thread or a process feeds with episodes. The argument says what goes wrong."""

import multiprocessing
import os
import queue
import signal
import sys
import threading

import torch

FLAW = sys.argv[1]
STEPS = 200
weights_lock, statistics_lock = threading.Lock(), threading.Lock()


def play(episodes):
    for number in range(STEPS):
        if FLAW == "actor-returns" and number == 65:
            return
        if FLAW == "actor-killed" and number == 65:
            os.kill(os.getpid(), signal.SIGKILL)
        episodes.put(number)


def summarise(has_begun):
    with statistics_lock:
        has_begun.set()
        with weights_lock:
            print("summary")


def publish():
    has_begun = threading.Event()
    with weights_lock:
        threading.Thread(target=summarise, args=(has_begun,), daemon=True).start()
        has_begun.wait()
        with statistics_lock:  # planted: hang-lock
            print("published")


def hand_over():
    os.mkfifo("weights.pipe")
    with open("weights.pipe", "w") as pipe:  # planted: hang-file
        pipe.write("ready")


def nxt(episodes):
    seed = episodes.get()  # planted: hang-queue
    return torch.randn(512, 256, generator=torch.Generator().manual_seed(seed))


def learn():
    if FLAW == "actor-killed":
        episodes = multiprocessing.Queue(4)
        multiprocessing.Process(target=play, args=(episodes,), daemon=True).start()
    else:
        episodes = queue.Queue(4)
        threading.Thread(target=play, args=(episodes,), daemon=True).start()
    policy = torch.nn.Sequential(
        torch.nn.Linear(256, 512),
        torch.nn.Tanh(),
        torch.nn.Linear(512, 512),
        torch.nn.Linear(512, 4),
    )
    optimizer = torch.optim.RMSprop(policy.parameters(), lr=1e-4)
    for update in range(STEPS):
        states = nxt(episodes)
        loss = (policy(states) - states[:, :4]).square().mean()
        optimizer.zero_grad()
        loss.backward()
        with weights_lock:
            optimizer.step()
        if update % 20 == 0:
            print("update", update)
        if FLAW == "lock-order" and update == 65:
            publish()
        if FLAW == "no-reader" and update == 65:
            hand_over()


if __name__ == "__main__":
    learn()
