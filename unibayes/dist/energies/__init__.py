"""Draw from densities that are known up to a constant.

States are arrays of shape (chain, member, element): many chains for each member of a batch of
densities, with the elements of one value laid flat.
"""
