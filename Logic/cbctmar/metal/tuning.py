"""Every tunable number of the default correction.

Attenuations are multiples of water's, and a "line integral" has no unit.
"""

# The working size
VOXELS_ACROSS = 288
"""Across the field of view. A finer prior costs time and fills no better."""
FIRST_LOOK_VIEWS = 120
"""Enough to tell where metal is."""

# Where metal may be
UNMISTAKABLE, BESIDE_IT = 8.0, 4.0
"""No tooth or bone reaches the first. Metal that the network missed grows from there down to the second."""
HULL = 0.4
"""Metal is behind the trace in this share of the views. It is under a half, to allow for a jerk."""
FAR_FIELDS, FAR_VOXELS_ACROSS = 5.0, 128
"""Metal outside the field of view is modelled out to so many times its radius, on a coarse grid."""
FAR_HULL, FAR_UNEXPLAINED = 0.7, 0.2
"""Of the views of a voxel out there, the shares with marks, and with marks that nothing inside could cast."""
FAR_FAINTEST = 0.6
"""The coarse voxels out there dilute metal to this at the least, once they are smoothed."""
LEAST_ANATOMY = 0.2
"""An object is mostly metal if the rest of it makes up less than this share of its line integrals."""

# The fit
VIEWS_A_STEP = 24
STEPS, FINE_STEPS = (8, 12), (16,)
"""The steps of each round at the working size and at the output's. Each round starts with the curve."""
LEVEL_STEPS = 3
"""Steps that scale each object as a whole, which finds its alloy."""
BELIEF = 0.4, 0.7
"""The network's shape is sharpened between these. No ray could remove a haze that it left inside a crown."""
BULK_MM, BULK_HULL = 7.0, 0.95
"""What is hidden in this share of the views, and thicker in radius than a tooth, starts as solid metal.
If it is not, rays get through and the fit says so. If none do, the network cannot tell either."""
BULK_FAINTEST = 1.0
"""Opaque rays ask for no more than this, once it is smoothed, inside thick metal with a bright rim."""
STEEL = 20.0
"""The attenuation with which all metal starts."""
EDGE_SLOPE = 0.3
"""Where the curve is steeper than this, the voxels' coarseness limits a ray's precision, not its noise."""
ELSEWHERE = 0.02
"""How readily an empty voxel takes up a misfit, beside one of metal."""
LARGEST_STEP = 0.1
"""Of the metal nearby."""
OUTSIDE = 1.0
"""A ray outside the trace pulls no harder than this line integral, since the trace may be wrong."""
DAMPING = 0.05
"""Keeps a voxel that no clear ray crosses at its starting value."""
MODEL_CLEAR, MEASURED_CLEAR = (0.15, 0.3), (0.45, 0.7)
"""A ray counts, more and more between two shares of primary signal, by the model or by the measurement.
The measurement needs more, since an error in the scatter can make an opaque ray look partly clear."""
DENSE, FAINTEST = 3.5, 0.3
"""Metal adds `DENSE` to the anatomy. A wire may add less, because it fills only a part of each voxel."""
SHOWN = 1.9
"""Even under heavy scatter, some part of an implant adds this to a plain reconstruction. Plastic does not."""
SKIRT = 0.2
"""Metal that is blurred, as by motion, keeps its skirt down to this share of its peak."""
WIRE_MM2 = 0.1
"""A wire's smoothed peak times a voxel's area is at least this. That is 0.3 mm of titanium."""
WIRE_BLURS, WIRE_SHARE = 6, 0.3
"""Blurred so many times, a wire keeps less than this share of its peak. A sheet keeps about a half."""
MOST_FINE_VOXELS = 16e6
"""Larger implants are refined on coarser voxels than the output's."""
SURFACE, HALO_VOXELS = 0.45, 5
"""The mask ends at this share of the metal beside it: a little under half, so that wires stay whole.
An object that nowhere reaches this share of the metal within `HALO_VOXELS` is only that metal's halo."""

# The fill
SECOND_LOOK_VOXELS = 16
"""The prior is revised once more within so many voxels of the metal."""

# The trace and the last word of the views
EXPLAINED, EXPLAINED_MM = 0.25, 6.0
"""A mark stays if, within this distance, the model casts this share of the marked shadow."""
MISSED = 0.1
"""A pixel is added to the trace from this line integral of metal on, if it is about as dark as that."""
FAINT = 0.7
"""Below this line integral, metal casts few streaks, and the rays keep all that it does not explain."""
STRONG = 6.0
"""Titanium exceeds this. Weaker things are shown well enough by a plain reconstruction."""
BRIGHT = 2.5
"""Strong metal returns with at least this, which is above bone."""
BRIGHTEST = 0.9
"""It returns with at most this quantile of its uncorrected values, or with `STRONG` if that is more."""
