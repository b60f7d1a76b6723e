"""The engine, as a submission carries it: it runs on Python 3.10 and takes its array library as an argument.

Modules here import only the standard library, each other and `sampling.portable`.

Notation. Rows i are the current neurons, and columns j a source's birth neurons. Products are elementwise
unless written ``@``. docs/reference/engine.md has the outline.

mu, C            `Carried.mean`, `.covariance`: of h, the previous layer's output
m, v, S          `Pre.mean`, `.variance`, `.cov`: of z = W^T h; sigma = sqrt v, a = m / sigma, r = -m / v
k3, k4           cumulants of z_i; the slices k21, k31 and k22 repeat z_i and z_j so many times
wk               `Post.wick[k]`: the k-th derivative in m of E[relu(z)] for Gaussian z
Vk               `Post.slopes[k]`: wk + k3 w(k+3) / 6 + k4 w(k+4) / 24; V0 is the mean, V1 the gain
kappa            `Fourth.kappa`: the isotropic fourth cumulant; k4 is about kappa v^2
T, Q             `Terms.t`, `.q`: a source's legs, z_i's response to its h_j and covariance with its z_j
A                `Source.leg` at birth: Q before its first push
[T, Q]           `Source.leg` once pushed: the link; `backward` and `forward` encode it and its transpose
d, 6 y, f, X, Z  a source is d T Q Q + 6 y T T Q + f T T T + (T @ X @ Z^T) T T, symmetrised, summed over j
F, G             `Terms.f`, `.g`: its derivatives in Q and T, so that 3 k21 is about F @ Q^T + G @ T^T
U                `Pre.trace`: the third cumulant's part 3 Sym(U x S), which no source holds;
                 `whole_trace` is the same with the sources' share
g                `Source.gain`: V1 of a source's birth layer, with which older sources pass it
w3, s2, s3, s4   `Source.star`: the fourth cumulant that one birth neuron makes,
                 4 w3 T Q Q Q + 2 s2 T T Q Q + 4 s3 T T T Q + s4 T T T T
J                `three`: on the way forward, 3 times the cumulant of (z_i, z_i, z_j) for an earlier
                 layer's neurons j; `crossed` is its birth columns
bundle           the one source that all compressed ones join; `Source.entry` is its basis, and
                 `Reading.entered` the rows in that basis
hub, chain       the parts of k4 from one source's star, and from two sources
young, old       the parts of k3 from the sources that give the hub term, and from the others
path, bend       a source's vectors for the untilted chain term, and for its link's bend
carrier          on the way back, each row's response to an earlier layer's live neurons
fold, lean       r, times the constant of the star fold, or of the tilt
v, u             in `rectify_pairs`, the slopes of h and of (h - mu)^2, over their orders' factorials
h2, h3, h4       h's cumulants in `birth`; its raw moments over p! in `rectifier`
Frame, Layout    a layer's order by falling a, with its units; and the positions of its cuts
radial, trust    E[chi_n] / sqrt n; and the expansion's share of a layer's means

The tilt: k21 + r k31 / 3 is k21 for the network with z_i held at zero. Adding r F / 6 to row i on its way
back, and half of r times the older sources' cumulant of (z_i, z_i, z_j) to its Q on the way forward, gives
that for every pair of sources at no further product.
"""
