"""The baseline's learner: DrQ-v2 and CAIL in eager PyTorch, at the sizes of a config.

It takes the savings that any careful implementation would: views go through the encoder in one batch,
and nothing that is frozen is differentiated. Observations are (B, KC, H, W) uint8.
"""

import copy
import itertools

import torch
from torch import nn
from torch.nn import functional


def mlp(*sizes):
    layers = [part for pair in itertools.pairwise(sizes) for part in (nn.Linear(*pair), nn.ReLU(True))]
    return nn.Sequential(*layers[:-1])


def trunk(features, size):
    return nn.Sequential(nn.Linear(features, size), nn.LayerNorm(size), nn.Tanh())


def initialised(module, device):
    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            nn.init.orthogonal_(layer.weight, 2**0.5 if isinstance(layer, nn.Conv2d) else 1)
            nn.init.zeros_(layer.bias)
    return module.to(device)


def step(optimiser, loss):
    optimiser.zero_grad()
    loss.backward(inputs=optimiser.param_groups[0]["params"])
    optimiser.step()


def scaled(observation):
    return observation.float().div_(255).sub_(0.5)


class Critics(nn.Module):
    def __init__(self, config, features, action_dim):
        super().__init__()
        self.trunk = trunk(features, config.trunk_dim)
        sizes = config.trunk_dim + action_dim, config.hidden_dim, config.hidden_dim, 1
        self.twins = nn.ModuleList([mlp(*sizes), mlp(*sizes)])

    def forward(self, features, action):
        hidden = torch.cat([self.trunk(features), action], dim=1)
        return torch.cat([twin(hidden) for twin in self.twins], dim=1)


class DrQ:
    def __init__(self, config, action_dim, device):
        self.config, self.device = config, device
        layers, inputs, side = [], 3 * config.frame_stack, config.image_size
        for outputs, size, stride in zip(
            config.encoder_channels, config.encoder_kernels, config.encoder_strides, strict=True
        ):
            layers += [nn.Conv2d(inputs, outputs, size, stride), nn.ReLU(True)]
            inputs, side = outputs, (side - size) // stride + 1
        self.features = inputs * side**2
        self.encoder = initialised(nn.Sequential(*layers, nn.Flatten()), device)
        head = mlp(config.trunk_dim, config.hidden_dim, config.hidden_dim, action_dim)
        self.actor = initialised(nn.Sequential(trunk(self.features, config.trunk_dim), head), device)
        self.critics = initialised(Critics(config, self.features, action_dim), device)
        self.target = copy.deepcopy(self.critics)
        self.actor_adam = torch.optim.Adam(self.actor.parameters(), config.learning_rate)
        self.critic_adam = torch.optim.Adam(
            [*self.encoder.parameters(), *self.critics.parameters()], config.learning_rate
        )

    def encode(self, observation):
        return self.encoder(scaled(observation))

    def shift(self, observation):
        pad, side = self.config.shift_pad, observation.shape[-1]
        windows = functional.pad(observation, [pad] * 4, "replicate").unfold(2, side, 1).unfold(3, side, 1)
        down, right = torch.randint(2 * pad + 1, (2, len(observation)), device=self.device)
        return windows[torch.arange(len(observation), device=self.device), :, down, right]

    def noisy_action(self, pre_tanh, limit):
        mean = pre_tanh.tanh()
        noise = (self.config.noise_start * torch.randn_like(mean)).clamp(-limit, limit)
        return mean + ((mean + noise).clamp(-1, 1) - mean).detach()

    @torch.no_grad()
    def explore(self, observation):
        features = self.encode(torch.as_tensor(observation[None], device=self.device))
        return self.noisy_action(self.actor(features), torch.inf)[0].cpu().numpy()

    def rewards(self, stored, following):
        return stored

    def update(self, observation, action, rewards, following, expert):
        """`rewards` is (n, B), and `following` has the n observations that the steps led to."""
        config = self.config
        with torch.no_grad():
            next_features = self.encode(self.shift(following[-1]))
            next_action = self.noisy_action(self.actor(next_features), config.noise_clip)
            value = self.target(next_features, next_action).amin(1)
            for reward in self.rewards(rewards, following).flip(0):
                value = reward + config.discount * value
        features = self.encode(self.shift(observation))
        step(self.critic_adam, (self.critics(features, action) - value[:, None]).square().mean(0).sum())
        features = features.detach()
        pre_tanh = self.actor(features)
        value = self.critics(features, self.noisy_action(pre_tanh, config.noise_clip)).amin(1).mean()
        step(self.actor_adam, config.pre_tanh_penalty * pre_tanh.square().mean() - value)
        with torch.no_grad():
            for slow, fast in zip(self.target.parameters(), self.critics.parameters(), strict=True):
                slow.lerp_(fast, config.target_ema)


def calibrated_contrast(expert, agent, alpha, temperature):
    """Eq. 7 for N experts and 2N agent views. With no experts it is Eq. 4."""
    count, rows = len(expert), torch.arange(len(agent), device=agent.device)
    views = functional.normalize(torch.cat([expert, agent]))
    logits = views[count:] @ views.T / temperature
    logits[rows, count + rows] = -torch.inf
    log_p = logits.log_softmax(1)
    sibling = log_p[rows, count + rows.roll(len(agent) // 2)]
    return -(alpha * (log_p[:, :count].sum(1) + sibling) / (count + 1) + (1 - alpha) * sibling).mean()


class Cail(DrQ):
    def __init__(self, config, action_dim, device):
        super().__init__(config, action_dim, device)
        projection = self.features, config.projection_hidden_dim, config.projection_dim
        heads = {
            "trunk": trunk(self.features, config.trunk_dim),
            "logit": mlp(config.trunk_dim, config.disc_hidden_dim, config.disc_hidden_dim, 1),
            "unsup": mlp(*projection),
            "sup": mlp(*projection),
        }
        self.heads = initialised(nn.ModuleDict(heads), device)
        self.disc_adam = torch.optim.Adam(
            [*self.encoder.parameters(), *self.heads.parameters()], config.disc_learning_rate
        )

    def rewards(self, stored, following):
        logits = [self.heads.logit(self.heads.trunk(self.encode(seen)))[:, 0] for seen in following]
        return functional.softplus(torch.stack(logits))

    def update(self, observation, action, rewards, following, expert):
        config, heads, agent, n = self.config, self.heads, observation[::2], len(expert)
        views = scaled(self.shift(torch.cat([expert, agent, agent])))
        features = self.encoder(views)
        expert_logits, agent_logits = heads.logit(heads.trunk(features[: 2 * n])).chunk(2)
        loss = functional.softplus(-expert_logits).mean() + functional.softplus(agent_logits).mean()
        mix = torch.rand(n, 1, 1, 1, device=self.device)
        mixtures = torch.lerp(views[n : 2 * n], views[:n], mix).requires_grad_()
        logits = heads.logit(heads.trunk(self.encoder(mixtures)))
        (slope,) = torch.autograd.grad(logits.sum(), mixtures, create_graph=True)
        loss += config.penalty_weight * (slope.flatten(1).norm(dim=1) - 1).square().mean()
        unsup, sup = heads.unsup(features[n:]), heads.sup(features)
        loss += config.unsup_weight * calibrated_contrast(unsup[:0], unsup, 0, config.temperature)
        loss += config.sup_weight * calibrated_contrast(
            sup[:n], sup[n:], config.alpha_start, config.temperature
        )
        step(self.disc_adam, loss)
        super().update(observation, action, rewards, following, expert)
