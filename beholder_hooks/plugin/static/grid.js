// Converts between a tensor's indices, places in its full grid, and blocks of a picture that samples it.

const product = (sizes) => sizes.reduce((a, b) => a * b, 1);

export class Grid {
  constructor({ shape, rows, columns, image }) {
    this.shape = shape;
    this.channels = image ? shape[2] : 1; // the colours of a pixel are one block
    this.groups = [rows, image ? columns.slice(0, 1) : columns];
    this.size = this.groups.map((axes) => product(axes.map((axis) => shape[axis])));
    this.chunk = this.groups.map((axes) => product(axes.slice(1).map((axis) => shape[axis])));
  }

  placeOfIndex(index) {
    return this.groups.map((axes) => axes.reduce((place, axis) => place * this.shape[axis] + index[axis], 0));
  }

  indexOfPlace(place) {
    const index = [];
    this.groups.forEach((axes, direction) => {
      let rest = Math.max(Math.floor(place[direction]), 0);
      for (const axis of [...axes].reverse()) {
        index[axis] = axis === axes[0] ? rest : rest % this.shape[axis];
        rest = Math.floor(rest / this.shape[axis]);
      }
    });
    return index;
  }

  /** `ranges` has [start, length, stride] for each axis. */
  placeOfBlock(block, ranges) {
    const index = [];
    this.groups.forEach((axes, direction) => {
      let rest = block[direction];
      for (const axis of [...axes].reverse()) {
        const [start, length, stride] = ranges[axis];
        index[axis] = start + (rest % length) * stride;
        rest = Math.floor(rest / length);
      }
    });
    return this.placeOfIndex(index);
  }

  /** Null if the picture does not hold that value. */
  blockOfIndex(index, ranges) {
    const offsets = ranges.map(([start, , stride], axis) => (index[axis] - start) / stride);
    const held = (axis) => Number.isInteger(offsets[axis]) && offsets[axis] >= 0 && offsets[axis] < ranges[axis][1];
    if (!this.groups.flat().every(held)) return null;
    return this.groups.map((axes) => axes.reduce((block, axis) => block * ranges[axis][1] + offsets[axis], 0));
  }
}
