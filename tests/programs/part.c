/* A library of which there are several builds. */
int part_build(void)
{
    return BUILD;
}
