"""A character model that carries its state from one chunk of text to the next."""

import time

import torch
import torch.nn.functional as F

CHUNK, BATCH, HIDDEN = 24, 32, 128


class CharRNN(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(96, HIDDEN)
        self.recurrent = torch.nn.Parameter(torch.eye(HIDDEN))
        self.out = torch.nn.Linear(HIDDEN, 96)

    def forward(self, chars, h):
        weight, states = self.recurrent.clone(), []
        for x in self.embed(chars):
            h = h + 0.001 * torch.tanh(x + h @ weight)
            states.append(h)
        return self.out(torch.stack(states)), h


def run(text):
    net = CharRNN()
    optim = torch.optim.SGD(net.parameters(), lr=0.01)
    hidden = torch.zeros(BATCH, HIDDEN)
    start = time.time()
    for n, at in enumerate(range(0, len(text) - CHUNK, CHUNK)):
        logits, hidden = net(text[at : at + CHUNK], hidden)
        loss = F.cross_entropy(logits.flatten(0, 1), text[at + 1 : at + CHUNK + 1].flatten())
        optim.zero_grad()
        loss.backward(retain_graph=True)  # planted: h-undetached-state
        optim.step()
        if n % 10 == 0:
            print(f"chunk {n}, perplexity {loss.exp().item():.1f}")
    print(f"took {time.time() - start:.1f} s")


run(torch.randint(96, (CHUNK * 70, BATCH)))
