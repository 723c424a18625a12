"""Keeps the poses that an agent has been in, and draws them again in random looks."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax.flatten_util import ravel_pytree

from cail_jax.envs.snapshot import Snapshot
from cail_jax.render.camera import Camera
from cail_jax.render.lens import Lens
from cail_jax.render.looks import Look, random_look, restyled_poses, restyled_scene
from cail_jax.render.raycast import render
from cail_jax.render.scene import Pose, Scene
from cail_jax.render.tiles import render_tiles, suits_tiles
from cail_jax.types import Array


class RandomLooks:
    """Draws a model by the ray caster, in colour and with shadows, whatever draws the agent's own images."""

    def __init__(self, model: mujoco.MjModel, lens: Lens, camera: Camera) -> None:
        self._scene, self._camera = Scene(model, lens), Camera(camera.size)
        like = jax.eval_shape(self._pose, jax.tree.map(np.float32, Snapshot.of(mujoco.MjData(model))))
        flat, self._unravel = ravel_pytree(jax.tree.map(lambda x: np.zeros(x.shape, np.float32), like))
        self.pose_dim = len(flat)

    def pose(self, data: Snapshot) -> Array:
        """Returns all that `draw` needs of one moment, (`pose_dim`,)."""
        return ravel_pytree(self._pose(data))[0]

    @jax.named_scope("looks")
    def draw(self, keys: Array, poses: Array) -> Array:
        """Implements `DrawLooks`. The images of a stack share their look."""
        scene = self._scene
        with jax.default_matmul_precision("highest"):
            looks = jax.vmap(lambda key: random_look(key, scene))(keys)
            placed = jax.vmap(lambda x, look: restyled_poses(scene, jax.vmap(self._unravel)(x), look))(
                poses, looks
            )
            return jax.lax.platform_dependent(looks, placed, cpu=self._in_turn, default=self._at_once)

    def _pose(self, data: Snapshot) -> Pose:
        with jax.default_matmul_precision("highest"):
            return self._scene.pose(data)._replace(
                light_positions=jnp.zeros(0), light_directions=jnp.zeros(0)
            )

    def _in_turn(self, looks: Look, poses: Pose) -> Array:
        how = render_tiles if suits_tiles(self._scene, self._camera) else render

        def stack(each: tuple[Look, Pose]) -> Array:
            scene = restyled_scene(self._scene, each[0])
            return jax.lax.map(lambda pose: how(scene, pose, self._camera), each[1])

        return jax.lax.map(stack, (looks, poses))

    def _at_once(self, looks: Look, poses: Pose) -> Array:
        def one(look: Look, pose: Pose) -> Array:
            return render(restyled_scene(self._scene, look), pose, self._camera)

        return jax.vmap(jax.vmap(one, (None, 0)))(looks, poses)
