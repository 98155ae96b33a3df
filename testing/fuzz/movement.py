"""Writes random series of launches that move blocks between tensors of up to four axes, some of dynamic size."""

from .programs import Program, indented, source_of

AXES = "abcd"


class _Writer:
    """A tensor is a name and an order of the axes, whose sizes all tensors share."""

    def __init__(self, random):
        self.random, self.choose = random, random.choice
        self.dtype = self.choose(["float32", "float32", "bfloat16", "float16", "int32"])
        self.axes = AXES[: random.randint(2, 4)]
        long = self.axes[-2:] if random.random() > 0.3 else random.sample(self.axes, 2)
        self.sizes = {axis: self.choose([32, 64, 96, 40, 7] if axis in long else [1, 2, 3]) for axis in self.axes}
        self.long, self.tensors = sorted(long), {}
        self.dynamic = {axis: size for axis, size in self.sizes.items() if random.random() > 0.8}

    def tensor(self, order, name=None):
        name = name or f"X{len(self.tensors)}"
        self.tensors[name] = order
        return name

    def shuffled(self, axes):
        return axes if self.random.random() > 0.3 else "".join(self.random.sample(axes, len(axes)))

    def grid(self, counts, body):
        """Runs `body` for every index along each axis: by blocks, by loops, or by a few blocks that take turns."""
        axes = self.random.sample(list(counts), len(counts))
        if self.random.random() > 0.8:
            total, blocks = " * ".join(counts.values()), self.choose([2, 3, 5])
            steps = [" * ".join(["1", *(counts[axis] for axis in axes[:n])]) for n in range(len(axes))]
            places = [f"at_{a} = turn // ({step}) % {counts[a]}" for a, step in zip(axes, steps, strict=True)]
            loop = [f"while turn < {total}:", *indented([*places, *body, f"turn += {blocks}"])]
            return f"with T.Kernel({blocks}) as block:", ["turn = T.alloc_var('int32', init=block)", *loop]
        split = self.random.randint(1, min(len(axes), 3))
        for axis in axes[split:]:
            body = [f"for at_{axis} in T.Pipelined({counts[axis]}, num_stages={self.choose('012')}):", *indented(body)]
        extents, names = ", ".join(counts[a] for a in axes[:split]), ", ".join(f"at_{a}" for a in axes[:split])
        return f"with T.Kernel({extents}) as ({names}):", body

    def launch(self, source, target, update):
        blocks = {axis: self.choose([32, 32, 32, 64, 64, 16, 20]) for axis in self.long}
        counts = {a: f"T.ceildiv({a}, {blocks[a]})" if a in blocks else a for a in self.axes}
        rows, columns = (axis for axis in self.tensors[source] if axis in blocks)
        each = f"for i_{rows}, i_{columns} in T.Parallel({blocks[rows]}, {blocks[columns]}):"

        def part(name, is_whole, shifts=None):
            def index(axis):
                start = f"at_{axis} * {blocks.get(axis, 1)} + {(shifts or {}).get(axis, 0)}"
                if axis not in blocks:
                    return start
                return f"{start} : {start} + {blocks[axis]}" if is_whole else f"{start} + i_{axis}"

            return f"{name}[{', '.join(map(index, self.tensors[name]))}]"

        element, shift = f"x[i_{rows}, i_{columns}]", self.choose([0, 0, 0, 1, -1, 32, -32])
        shifts = {self.choose(self.axes): shift}
        if self.random.random() > 0.3:
            body = [f"T.copy({part(source, True, shifts)}, x)"]
        else:
            body = [each, f"    {element} = {part(source, False, shifts)}"]
        if self.random.random() > 0.5:
            other = self.tensor(self.shuffled("".join(a for a in self.axes if self.random.random() > 0.3) or rows))
            mask = f"at_{rows} * {blocks[rows]} + i_{rows} < {self.choose(self.axes)} - 1"
            value = self.choose([f"T.max({element}, {{}})", f"T.if_then_else({mask}, {element}, {{}})"])
            body += [each, f"    {element} = {value.format(part(other, False))}"]
        if not update and target != "Out" and self.random.random() > 0.7:  # it is written twice, and perhaps read
            body += [each, f"    {part(target, False)} = {self.choose([element, '1'])}"]
            body += [each, f"    {element} -= {part(target, False)} * 2"] * (self.random.random() > 0.5)
        is_alike = [axis for axis in self.tensors[target] if axis in blocks] == [rows, columns]
        if is_alike and self.random.random() > 0.4:
            whole = part(target, True)
            body += [f"T.atomic_{update}({whole}, x)" if update else f"T.copy(x, {whole})"]
        else:
            place = part(target, False)
            body += [each, f"    T.atomic_{update}({place}, {element})" if update else f"    {place} = {element}"]
        head, body = self.grid(counts, body)
        return [head, *indented([f"x = T.alloc_fragment(({blocks[rows]}, {blocks[columns]}), {self.dtype!r})", *body])]

    def program(self):
        source, lines = self.tensor(self.axes), []
        for _ in range(self.random.randint(0, 2)):
            update = self.choose([None, None, "add", "max", "min"])
            kept = "".join(axis for axis in self.axes if axis in self.long or not update or self.random.random() > 0.6)
            target = self.tensor(self.shuffled(kept))
            lines += self.launch(source, target, update)
            source = target
        lines += self.launch(source, self.tensor(self.shuffled(self.axes), "Out"), None)
        self.tensors["Out"] = self.tensors.pop("Out")
        constants = self.sizes | {axis: f"T.dynamic({axis!r})" for axis in self.dynamic}
        shapes = {name: (f"({', '.join(order)},)", self.dtype) for name, order in self.tensors.items()}
        precision = "exact" if self.dtype == "int32" else self.dtype
        return Program(source_of(constants, shapes, lines), precision, self.dynamic)


def movement_program(random):
    return _Writer(random).program()
